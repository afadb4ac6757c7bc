"""The supervisor's side of a GPU share.

A helper, `GpuShareHolder`, takes the share and then guards it. So the supervisor never calls the driver,
which can hang, and the guard needs neither the sampler nor the store.
"""

from __future__ import annotations

import gc
import json
import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from tachograph.common.errors import TachoError
from tachograph.common.log import warn
from tachograph.gpus.grant import Request
from tachograph.gpus.ledger import Booking, now
from tachograph.record.event_log import append_event
from tachograph.record.events import Event, GpuGranted, GpuQueued, JobStarted
from tachograph.recorder.plan import Plan
from tachograph.recorder.spawn import Interrupted, fork_helper, raise_signal
from tachograph.system import linux, procfs

if TYPE_CHECKING:
    from tachograph.recorder.supervisor.session import Session

_INTERRUPTING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_SIGNAL_POLL_SECONDS = 0.05
_DRIVER_TIMEOUT_SECONDS = 90  # eight GPUs without persistence mode are slow to wake
_HOLDER_EXIT_SECONDS = 2
_STOPPING_SECONDS = 60  # for the guard to finish stopping the job
_READ_BYTES = 65536


class JobShare:
    """Starts the process that holds the job's share, waits for the grant, and releases it at the end."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._booking: Booking | None = None
        self._unread = b""
        self._may_have_mps = False
        self.found_no_room = False
        self.holder_pid = 0
        self.variables: dict[str, str] = {}

    def ask_early(self) -> None:
        """Starts taking the share now, unless limits are to be set: on cgroup v2 we must be alone then."""
        if not self._plan.memory and not self._plan.cpus:
            with suppress(TachoError):  # it comes again at `ask`, when it can be recorded
                self.ask()

    def ask(self) -> None:
        """Starts taking the share, if that has not begun."""
        plan = self._plan
        if self.holder_pid:
            return
        if plan.gpus and not plan.granted and not self._booking:
            request = Request(**plan.gpus)
            if request.mps and plan.shm:
                raise TachoError("--shm would hide the /dev/shm through which MPS is reached: leave out one")
            self._may_have_mps = request.mps
            self._booking = Booking(request, plan.name, os.path.basename(plan.run_folder))
        self._start_holder()

    def await_grant(self, session: Session, on_queued: Callable[[], None]) -> None:
        """Waits for the share, and sets `variables`. Raises TachoError if it is refused or a signal comes."""
        while "grant" not in (message := self._await_message()):
            if "refusal" in message:
                self.found_no_room = message["no_room"]
                raise TachoError(message["refusal"])
            if "queued" in message:
                # Not by the journal's thread: whoever is told that the run is queued may look at once.
                stat = procfs.stat_of(os.getpid())
                ticks = stat.start_ticks if stat else None
                queued = GpuQueued(
                    text=message["queued"], supervisor=os.getpid(), supervisor_start_ticks=ticks
                )
                write_share_event(session.folder, session.shared.origin, queued)
                warn(message["queued"])
                on_queued()
        self.variables = message["variables"]
        self._may_have_mps = bool(self._booking and message["grant"]["mps_pipe"])
        session.journal.event(
            GpuGranted(**message["grant"], variables=sorted(self.variables), text=message["notice"])
        )
        warn(message["notice"])

    def inherit_lock(self) -> None:
        """Call in the job's process, before exec. With the lock, its share outlives every process of ours."""
        if self._booking:
            os.set_inheritable(self._booking.lock, True)

    def follow(self, session: Session, start: JobStarted) -> None:
        """Tells the holder which job to guard."""
        record = {"folder": session.folder, "origin": session.shared.origin}
        self._send(json.dumps({"start": vars(start), **record}).encode() + b"\n")

    def release(self) -> None:
        try:
            if self.holder_pid:
                self._end_holder()
        finally:
            if self._booking:
                self._booking.release()
        if self._may_have_mps:
            from tachograph.gpus import mps

            mps.stop_if_unused()

    def _start_holder(self) -> None:
        def hold() -> None:
            gc.disable()  # while the job is waiting on us
            from tachograph.recorder.gpu_share.holder import GpuShareHolder

            GpuShareHolder(self._plan, self._booking, control, replies).run()

        try:
            control, self._control = os.pipe()
            self._replies, replies = os.pipe()
            self.holder_pid = fork_helper(hold)
        except OSError as error:
            raise TachoError(f"cannot take a GPU share ({error.strerror}): see `ulimit -a`") from None
        os.close(control)
        os.close(replies)

    def _await_message(self) -> dict[str, Any]:
        for _ in range(
            round(_DRIVER_TIMEOUT_SECONDS / _SIGNAL_POLL_SECONDS)
        ):  # counted, as we may be suspended
            received = signal.sigtimedwait([*_INTERRUPTING_SIGNALS, signal.SIGTSTP], 0)
            if received and received.si_signo == signal.SIGTSTP:
                os.kill(self.holder_pid, signal.SIGSTOP)  # or it would take a share that nobody uses
                raise_signal(signal.SIGTSTP)
                os.kill(self.holder_pid, signal.SIGCONT)
                signal.sigtimedwait([signal.SIGCONT], 0)
            elif received and not _is_ignored_hangup(received.si_signo):
                raise Interrupted(received)
            try:
                if message := self._receive(_SIGNAL_POLL_SECONDS):
                    return message
            except EOFError:
                raise TachoError("the process that was taking the GPU share has died: try again") from None
        raise TachoError("the NVIDIA driver does not answer: see whether `nvidia-smi` does")

    def _receive(self, seconds: float) -> dict[str, Any] | None:
        while b"\n" not in self._unread:
            if not linux.readable([self._replies], seconds):
                return None
            if not (data := os.read(self._replies, _READ_BYTES)):
                raise EOFError
            self._unread += data
        line, _, self._unread = self._unread.partition(b"\n")
        return dict(json.loads(line))

    def _end_holder(self) -> None:
        """Ends the holder. If it is stopping the job, the share lasts until the last worker has gone."""
        self._send(b"\n")
        os.kill(self.holder_pid, signal.SIGCONT)
        deadline = time.monotonic() + _HOLDER_EXIT_SECONDS
        try:
            while message := self._receive(max(0, deadline - time.monotonic())):
                if "stopping" in message:
                    deadline += _STOPPING_SECONDS
            os.kill(self.holder_pid, signal.SIGKILL)  # not waited for: it may be stuck in the driver
        except EOFError:
            os.waitpid(self.holder_pid, 0)

    def _send(self, line: bytes) -> None:
        with suppress(OSError):
            os.write(self._control, line)


def _is_ignored_hangup(number: int) -> bool:
    """Whether it is a SIGHUP under nohup. A blocked signal is delivered to us even though it is ignored."""
    return number == signal.SIGHUP and signal.getsignal(number) == signal.SIG_IGN


def write_share_event(folder: str | None, origin: float, event: Event) -> None:
    """Appends an event about the share to the record, if the store will take it."""
    if folder:
        with suppress(OSError):
            append_event(folder, "share", event.at(now() - origin))
