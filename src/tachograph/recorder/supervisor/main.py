"""Starts the job, stands in for it towards whoever started tacho, and records how it ended."""

from __future__ import annotations

import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from tachograph.common.errors import START_FAILED_CODE, TachoError, exit_code_for
from tachograph.common.log import warn
from tachograph.common.units import format_size
from tachograph.record.events import Event, JobExited, StartFailed
from tachograph.record.tables import Cgroup
from tachograph.recorder.output.job_output import JobOutput
from tachograph.recorder.sampler.probes.shm import read_shm
from tachograph.recorder.spawn import WATCHED_SIGNALS, Interrupted, raise_signal
from tachograph.recorder.supervisor import leftovers
from tachograph.recorder.supervisor.session import Session
from tachograph.recorder.supervisor.signals import Signals
from tachograph.recorder.supervisor.standby import Standby
from tachograph.system import linux, private_shm, procfs
from tachograph.system.cgroup_reader import CgroupReader
from tachograph.system.limits import Limits

if TYPE_CHECKING:
    from tachograph.recorder.gpu_share.job_share import JobShare

_MIN_SPARE_PIDS = 10  # our own threads and processes, and a few for the job


class Supervisor:
    """Runs one job, from setting its limits to its verdict."""

    def __init__(self, session: Session, on_started: Callable[..., None], share: JobShare | None) -> None:
        self._session = session
        self._journal = session.journal
        self._on_started = on_started
        self._output = JobOutput(self._journal)
        self._signals = Signals(self._journal, self._output, session.plan.is_followed)
        self._standby: Standby | None = None
        self._share = share
        self._job = 0
        self._status: int | None = None
        self._job_is_suspended = False

    def run(self) -> int:
        """Returns the exit code that the job gave."""
        plan, limits = self._session.plan, None
        try:
            limits = Limits(plan.memory, plan.cpus)
            if self._share:
                self._share.ask()
            if plan.shm:
                private_shm.mount(plan.shm)
            self._cgroup = CgroupReader(limits.located)
            self._start(limits)
        except TachoError as error:
            ending: Event = self._fail_to_start(error)
        else:
            ending = JobExited(status=self._wait())
            with self._suppress_errors():
                leftovers.terminate(self._session.folder, self._session.shared.now())
        with self._suppress_errors():
            if self._share:
                self._share.release()
        with self._suppress_errors():
            self._session.stop_sampler()
        with self._suppress_errors():
            if self._output.end() and self._standby:
                self._standby.end()
            if limits:
                limits.remove()
            self._session.conclude(ending)
        return self._exit_code()

    @contextmanager
    def _suppress_errors(self) -> Iterator[None]:
        """Turns an error of ours, such as running out of memory, into a warning.

        The caller must get the job's status whatever goes wrong.
        """
        try:
            yield
        except Exception as error:
            self._journal.warn("supervisor", f"part of the record is lost ({error!r}); the job goes on")

    def _fail_to_start(self, error: TachoError) -> Event:
        failure = StartFailed(reason=str(error))
        if isinstance(error, Interrupted):
            self._signals.note(error.received)
            failure.interrupted = True
        else:
            warn(str(error))
            if self._share and self._share.found_no_room:
                failure.no_room = True
        self._journal.event(failure)
        return failure

    def _start(self, limits: Limits) -> None:
        session = self._session
        cgroup = self._cgroup_now()
        if cgroup.pids_max and cgroup.pids_max - (cgroup.pids_current or 0) < _MIN_SPARE_PIDS:
            self._journal.warn("helpers", "the pids limit leaves no room to record; the job goes on")
        else:
            self._start_helpers(limits)
        self._warn_of_lower_limit(cgroup)
        share = self._share

        def prepare() -> None:
            limits.enter()
            if share:
                share.inherit_lock()

        try:
            if share:
                share.await_grant(session, on_queued=lambda: self._on_started(is_queued=True))
                cgroup = self._cgroup_now()
            with self._suppress_errors():
                linux.adopt_orphans()  # only now, or we would adopt an MPS daemon
            readings = self._readings(cgroup)
            env = session.job_environment() | (share.variables if share else {})
            streams = self._output.job_ends()
            self._job = session.inheritance.spawn(session.plan.launch_command, env, streams, prepare)
        finally:
            self._output.close_job_ends()
        ours = (session.sampler_pid, self._standby and self._standby.pid, share and share.holder_pid)
        with self._suppress_errors():
            start = session.follow(self._job, [pid for pid in ours if pid], **readings)
            if share:
                share.follow(session, start)
        self._on_started()

    def _start_helpers(self, limits: Limits) -> None:
        """Starts the standby and the sampler, and then the threads. The job runs without any that fail."""
        session = self._session
        if session.folder:
            with self._suppress_errors():
                self._output.open(session.inheritance.closed_streams, keep_apart=session.plan.detach)
        try:
            self._standby = Standby(self._output.channels)
            session.start_sampler(limits.located)
            self._output.start_relays(self._standby)
        except (OSError, RuntimeError) as error:
            self._journal.warn("helpers", f"cannot keep the job's output ({error}); the job goes on")
            self._output.close_unrelayed()
        self._journal.start()

    def _warn_of_lower_limit(self, cgroup: Cgroup) -> None:
        asked, binding = self._session.plan.memory, cgroup.memory_max
        if asked and binding and binding < asked - procfs.PAGE:
            self._journal.warn(
                "limit", f"--memory is {format_size(asked)}, but an enclosing limit is {format_size(binding)}"
            )

    def _cgroup_now(self) -> Cgroup:
        with suppress(OSError, ValueError):
            return self._cgroup.read()
        return Cgroup()

    def _readings(self, cgroup: Cgroup) -> dict[str, Any]:
        """The counters at this very instant: evidence that does not depend on the sampler."""
        readings = {}
        if self._session.plan.record:
            readings["cgroup"] = cgroup._asdict()
            with suppress(OSError):
                readings["shm"] = read_shm()._asdict()
        return readings

    def _wait(self) -> int:
        while self._status is None:
            received = signal.sigwaitinfo(WATCHED_SIGNALS)
            with self._suppress_errors():
                if received.si_signo != signal.SIGCHLD:
                    self._signals.pass_on(received, self._job, self._standby)
                self._reap()  # after any signal, since word that the job was continued can come late
                if self._job_is_suspended and self._status is None:
                    self._signals.suspend_with_the_job()
        return self._status

    def _reap(self) -> None:
        with suppress(ChildProcessError):
            while (child := os.wait4(-1, os.WNOHANG | os.WUNTRACED | os.WCONTINUED))[0]:
                pid, status, usage = child
                if os.WIFSTOPPED(status) or os.WIFCONTINUED(status):
                    if pid == self._job:
                        self._job_is_suspended = os.WIFSTOPPED(status)
                elif pid == self._job:
                    self._signals.note_pending()  # the one that ended it may have reached the whole group
                    self._status = os.waitstatus_to_exitcode(status)
                    readings = self._readings(self._cgroup_now())
                    self._journal.event(
                        JobExited(status=self._status, max_rss=usage.ru_maxrss * 1024, **readings)
                    )
                elif pid == self._session.sampler_pid:
                    self._session.sampler_died()
                elif self._standby and pid == self._standby.pid:
                    self._standby.pid = 0
                elif self._share and pid == self._share.holder_pid:
                    self._share.holder_pid = 0
                    self._journal.warn(
                        "gpu_keeper", "nothing watches the GPU share any more; the job goes on"
                    )

    def _exit_code(self) -> int:
        if self._status in (None, -signal.SIGINT) and self._signals.had_ctrl_c:
            # A shell breaks out of a loop only for a command that died of the Ctrl-C. It reports 130.
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            raise_signal(signal.SIGINT)
        if self._status is None:
            return START_FAILED_CODE
        return self._status if self._status >= 0 else exit_code_for(-self._status)
