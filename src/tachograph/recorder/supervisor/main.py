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
from tachograph.record.events import Event, JobExited, StartFailed, Unobserved
from tachograph.record.tables import Cgroup
from tachograph.recorder.output.job_output import JobOutput
from tachograph.recorder.sampler.probes.shm import read_shm
from tachograph.recorder.spawn import WATCHED_SIGNALS, Interrupted, die_of, raise_signal
from tachograph.recorder.supervisor import leftovers, room
from tachograph.recorder.supervisor.group import JobGroup
from tachograph.recorder.supervisor.listener import Received
from tachograph.recorder.supervisor.session import Session
from tachograph.recorder.supervisor.signals import Signals
from tachograph.system import linux, private_shm, procfs
from tachograph.system.cgroup_reader import CgroupReader
from tachograph.system.limits import Limits

if TYPE_CHECKING:
    from tachograph.recorder.gpu_share.job_share import JobShare


class Supervisor:
    """Runs one job, from setting its limits to its verdict."""

    def __init__(self, session: Session, on_started: Callable[..., None], share: JobShare | None) -> None:
        self._session = session
        self._journal = session.journal
        self._on_started = on_started
        self._output = JobOutput(session.shared)
        self._group = JobGroup()
        self._signals = Signals(self._journal, self._output, self._group, session.plan.is_followed)
        self._cgroup: CgroupReader | None = None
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
            self._start(limits)
        except (TachoError, OSError) as error:
            ending: Event = self._fail_to_start(error)
        else:
            ending = JobExited(status=self._wait())
            with self._suppress_errors():
                leftovers.terminate(self._session.folder, self._session.shared.now())
        with self._suppress_errors():
            self._group.end()
        with self._suppress_errors():
            if self._share:
                self._share.release()
        with self._suppress_errors():
            self._session.stop_sampler()
        with self._suppress_errors():
            self._output.end()
        with self._suppress_errors():
            if limits:
                limits.remove()
        with self._suppress_errors():
            self._session.conclude(ending, self._signals.had_termination, self._output.does_store_hang)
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

    def _fail_to_start(self, error: Exception) -> Event:
        self._group.reclaim_terminal()
        failure = StartFailed(reason=str(error))
        if isinstance(error, Interrupted):
            self._signals.note(Received.of(error.received))
            failure.interrupted = True
        else:
            warn(str(error))
            if self._share and self._share.found_no_room:
                failure.no_room = True
        self._journal.event(failure)
        return failure

    def _start(self, limits: Limits) -> None:
        session, share = self._session, self._share
        self._pending_signals = linux.signal_fd(WATCHED_SIGNALS)
        if not (tight_limit := room.tight_process_limit()):
            self._cgroup = CgroupReader(limits.located)
        cgroup = self._cgroup_now()
        if tight_limit := tight_limit or room.tight_pids_limit(cgroup):
            session.shared.warn_of_record(f"{tight_limit} leaves no room to record; the job goes on")
            subject, reason = "anything but the exit status", f"{tight_limit} left no room to record"
            self._journal.event(Unobserved(subject=subject, reason=reason, warned=True))
        else:
            self._start_helpers(limits)
        self._warn_of_lower_limit(cgroup)

        def prepare() -> None:
            limits.enter()
            self._group.enter()
            if share:
                share.inherit_lock()

        try:
            streams = self._output.job_ends()
            if share:
                share.await_grant(session, on_queued=lambda: self._on_started(is_queued=True))
                if session.plan.checkout:
                    from tachograph.recorder import checkout

                    checkout.enter(session)
                cgroup = self._cgroup_now()
            with self._suppress_errors():
                linux.adopt_orphans()  # only now, or we would adopt an MPS daemon
            readings = self._readings(cgroup)
            env = session.job_environment(cgroup.memory_max) | (share.variables if share else {})
            self._group.prepare()
            self._job = session.inheritance.spawn(session.plan.launch_command, env, streams, prepare)
        finally:
            self._output.close_job_ends()
        self._signals.job = self._job
        self._group.follow(self._job)
        listeners = [listener.pid for listener in self._group.listeners]
        ours = (session.sampler_pid, self._output.pid, *listeners, share and share.holder_pid)
        with self._suppress_errors():
            start = session.follow(self._job, [pid for pid in ours if pid], **readings)
            if share:
                share.follow(session, start)
            self._output.follow(start)
            if not session.plan.detach:  # which has let go of them already
                session.inheritance.let_go(keep_others=bool(session.plan.on_exit))
        self._on_started()

    def _start_helpers(self, limits: Limits) -> None:
        """Starts our processes, and then our thread. The job runs without any that fail."""
        session, inheritance = self._session, self._session.inheritance
        if session.folder:
            with self._suppress_errors():
                self._output.start(session.folder, inheritance.open_streams, keep_apart=session.plan.detach)
        with self._suppress_errors():
            self._group.start(is_separate=inheritance.leads_group)
        with self._suppress_errors():
            session.start_sampler(limits.located)
        self._journal.start()

    def _warn_of_lower_limit(self, cgroup: Cgroup) -> None:
        asked, binding = self._session.plan.memory, cgroup.memory_max
        if asked and binding and binding < asked - procfs.PAGE:
            self._journal.warn(
                "limit", f"--memory is {format_size(asked)}, but an enclosing limit is {format_size(binding)}"
            )

    def _cgroup_now(self) -> Cgroup:
        with suppress(OSError, ValueError):
            if self._cgroup:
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
        output, group = self._output, self._group
        while self._status is None:
            awaited = (self._pending_signals, output.replies, group.notices)
            ready = linux.readable([fd for fd in awaited if fd is not None])
            signal.sigtimedwait([signal.SIGCHLD], 0)
            with self._suppress_errors():
                if output.replies in ready:
                    output.take_reply()
                self._signals.pass_on_ours()
                if group.notices in ready:
                    group.take_notice()
                    self._signals.pass_on_the_jobs()
            with self._suppress_errors():
                self._reap()  # after any signal, since word that the job was continued can come late
                if self._job_is_suspended and self._status is None:
                    self._signals.suspend_with_the_job()
        return self._status

    def _reap(self) -> None:
        with suppress(ChildProcessError):
            while (child := os.wait4(-1, os.WNOHANG | os.WUNTRACED | os.WCONTINUED))[0]:
                pid, status, usage = child
                has_ended = not (os.WIFSTOPPED(status) or os.WIFCONTINUED(status))
                if pid == self._job and has_ended:
                    self._on_job_ended(os.waitstatus_to_exitcode(status), usage.ru_maxrss * 1024)
                elif pid == self._job:
                    self._job_is_suspended = os.WIFSTOPPED(status)
                elif has_ended:
                    self._on_other_ended(pid)
                elif os.WIFSTOPPED(status) and pid in (self._output.pid, self._group.inner_pid):
                    os.kill(pid, signal.SIGCONT)  # the job's output and signals would wait for it

    def _on_job_ended(self, status: int, max_rss: int) -> None:
        self._status, self._signals.job = status, None
        self._group.take_terminal_back()
        readings = self._readings(self._cgroup_now())
        with self._suppress_errors():  # the signal that ended it may have reached a whole group
            self._signals.pass_on_the_jobs()
            self._signals.pass_on_ours()
        self._journal.event(JobExited(status=status, max_rss=max_rss, **readings))

    def _on_other_ended(self, pid: int) -> None:
        if pid == self._session.sampler_pid:
            self._session.sampler_died()
        elif pid == self._output.pid:
            self._output.take_over()
        elif self._share and pid == self._share.holder_pid:
            self._share.holder_pid = 0
            self._journal.warn("gpu_keeper", "nothing watches the GPU share any more; the job goes on")
        for listener in self._group.listeners:
            if pid == listener.pid:
                listener.pid = 0

    def _exit_code(self) -> int:
        if self._status in (None, -signal.SIGINT) and self._signals.had_ctrl_c:
            # A shell breaks out of a loop only for a command that died of the Ctrl-C. It reports 130.
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            raise_signal(signal.SIGINT)
        if self._status is None:
            return START_FAILED_CODE
        if self._status < 0 and self._session.plan.dies_as_the_job:
            die_of(-self._status)
        return self._status if self._status >= 0 else exit_code_for(-self._status)
