"""The helper that takes the job's GPU share, and holds it for as long as the job lives."""

from __future__ import annotations

import gc
import json
import os
from contextlib import suppress
from functools import partial
from typing import Any

from tachograph.common.errors import TachoError
from tachograph.common.log import redirect
from tachograph.gpus import mps, shares, visible
from tachograph.gpus.grant import GpusBusy, Grant, Request
from tachograph.gpus.ledger import Booking
from tachograph.gpus.notice import notice
from tachograph.gpus.nvml import Nvml, import_bindings_quickly
from tachograph.gpus.variables import users_own, variables
from tachograph.gpus.watchdog import grace_in
from tachograph.record.events import JobStarted
from tachograph.recorder.gpu_share.job_share import write_share_event
from tachograph.recorder.plan import Plan
from tachograph.system import linux, procfs


class GpuShareHolder:
    """The `tacho-gpu-share` process.

    The supervisor writes one line to `control` when the job has started, and an empty one when it has ended.
    Each line written to `replies` is a JSON object.
    """

    def __init__(self, plan: Plan, booking: Booking | None, control: int, replies: int) -> None:
        self._plan = plan
        self._booking = booking
        self._control = control
        self._replies = replies
        self._supervisor = os.getppid()
        self._nvml: Nvml | None = None
        self._enclosing = Grant(())
        self._numbers: list[int] | None = None

    def run(self) -> None:
        held = self._booking.descriptors() if self._booking else ()
        linux.leave_the_session("tacho-gpu-share", self._control, self._replies, *held)
        redirect(2)
        try:
            grace = grace_in(self._plan.env)
            grant = self._take()
        except TachoError as error:
            self._reply(refusal=str(error), no_room=isinstance(error, GpusBusy))
            return
        except EOFError:
            return
        added = variables(grant, users_own(self._plan.env, self._enclosing), self._numbers)
        if (
            not self._booking and visible.VARIABLE in self._plan.env
        ):  # whoever gave the GPUs knew their numbers
            del added[visible.VARIABLE]
        self._reply(grant=grant.as_json(), variables=added, notice=notice(grant, added, grace))
        with open(self._control, "rb", buffering=0, closefd=False) as lines:
            start = lines.readline()
        if start.strip():
            self._guard(grant, grace, json.loads(start))
        # With no line at all, the supervisor died, and a job that it had just started may have the lock.
        if start and self._booking:
            self._booking.release()
        if self._booking and grant.mps_pipe and os.getppid() != self._supervisor:
            mps.stop_if_unused()

    def _take(self) -> Grant:
        plan = self._plan
        if not self._booking:
            return Grant.from_json(plan.granted or {})
        self._booking.follow(self._supervisor)
        import_bindings_quickly()
        request = Request(**plan.gpus or {})
        share = shares.take(
            request, plan.name, "", plan.env, self._on_queued, self._pause, self._booking, not plan.detach
        )
        self._nvml, self._enclosing, self._numbers = share.nvml, share.enclosing, share.numbers
        return share.grant

    def _on_queued(self, why: str) -> None:
        self._reply(queued=why)

    def _pause(self, seconds: float) -> None:
        if linux.readable([self._control], seconds):
            raise EOFError
        gc.enable()
        self._reply(awake=True)

    def _guard(self, grant: Grant, grace: float, message: dict[str, Any]) -> None:
        start = JobStarted(**message["start"])
        if self._booking:
            with suppress(TachoError):  # the disk has just filled: the lock will have to do
                self._booking.follow(start.pid)
        # Imported here, so that the job does not wait for it.
        from tachograph.recorder.gpu_share.guard import GpuShareGuard

        gc.enable()
        guard = GpuShareGuard(
            grant, grace, start, self._nvml, partial(write_share_event, message["folder"], message["origin"])
        )
        listening = [self._control]
        while listening or procfs.is_alive(start.pid, start.start_ticks):
            if linux.readable(listening, guard.period):
                if os.read(self._control, 1):
                    return
                listening = []
            if self._booking:
                with suppress(TachoError):
                    self._booking.refresh()
            guard.check(lambda: self._reply(stopping=True))

    def _reply(self, **message: Any) -> None:
        with suppress(OSError), open(self._replies, "wb", closefd=False) as replies:
            replies.write(json.dumps(message).encode() + b"\n")
