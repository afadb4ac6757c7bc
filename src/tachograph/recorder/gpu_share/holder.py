"""The helper that takes the job's GPU share, and holds it for as long as the job lives."""

from __future__ import annotations

import gc
import json
import os
import select
from contextlib import suppress
from functools import partial
from typing import Any

from tachograph.common.errors import TachoError
from tachograph.common.log import redirect
from tachograph.gpus import mps, shares
from tachograph.gpus.grant import GpusBusy, Grant, Request
from tachograph.gpus.ledger import Booking
from tachograph.gpus.notice import notice
from tachograph.gpus.nvml import Nvml, import_bindings_quickly
from tachograph.gpus.variables import users_own, variables
from tachograph.gpus.watchdog import grace_in
from tachograph.record.events import JobStarted
from tachograph.recorder.gpu_share.job_share import note
from tachograph.recorder.plan import Plan
from tachograph.system import linux, procfs


class GpuShareHolder:
    """`orders` gives one line about the job once it has started, and an empty one when it has ended."""

    def __init__(self, plan: Plan, claim: Booking | None, orders: int, answers: int) -> None:
        self._plan = plan
        self._claim = claim
        self._orders = orders
        self._answers = answers
        self._supervisor = os.getppid()
        self._nvml: Nvml | None = None
        self._enclosing = Grant(())

    def run(self) -> None:
        held = self._claim.descriptors() if self._claim else ()
        linux.leave_the_session("tacho-gpu-share", self._orders, self._answers, *held)
        redirect(2)
        try:
            grace = grace_in(self._plan.env)
            grant = self._take()
        except TachoError as error:
            self._answer(refusal=str(error), no_room=isinstance(error, GpusBusy))
            return
        except EOFError:
            return
        added = variables(grant, users_own(self._plan.env, self._enclosing))
        self._answer(grant=grant.as_json(), variables=added, notice=notice(grant, added, grace))
        with open(self._orders, "rb", buffering=0, closefd=False) as lines:
            start = lines.readline()
        if start.strip():
            self._keep(grant, grace, json.loads(start))
        # With no word at all, the supervisor died, and a job that it had just started may have the lock.
        if start and self._claim:
            self._claim.release()
        if self._claim and grant.mps_pipe and os.getppid() != self._supervisor:
            mps.stop_if_unused()

    def _take(self) -> Grant:
        plan = self._plan
        if not self._claim:
            return Grant.from_json(plan.granted or {})
        self._claim.follow(self._supervisor)
        import_bindings_quickly()
        request = Request(**plan.gpus or {})
        share = shares.take(
            request, plan.name, "", plan.env, self._on_queued, self._pause, self._claim, not plan.detach
        )
        self._nvml, self._enclosing = share.nvml, share.enclosing
        return share.grant

    def _on_queued(self, why: str) -> None:
        self._answer(queued=why)

    def _pause(self, seconds: float) -> None:
        if select.select([self._orders], [], [], seconds)[0]:
            raise EOFError
        gc.enable()
        self._answer(awake=True)

    def _keep(self, grant: Grant, grace: float, order: dict[str, Any]) -> None:
        start = JobStarted(**order["start"])
        if self._claim:
            with suppress(TachoError):  # the disk has just filled: the lock will have to do
                self._claim.follow(start.pid)
        from tachograph.recorder.gpu_share.guard import (
            GpuShareGuard,  # here, so that the job does not wait for it
        )

        gc.enable()
        guard = GpuShareGuard(
            grant, grace, start, self._nvml, partial(note, order["folder"], order["origin"])
        )
        listening = [self._orders]
        while listening or procfs.is_alive(start.pid, start.start_ticks):
            if select.select(listening, [], [], guard.period)[0]:
                if os.read(self._orders, 1):
                    return
                listening = []
            if self._claim:
                with suppress(TachoError):
                    self._claim.refresh()
            guard.look(lambda: self._answer(stopping=True))

    def _answer(self, **message: Any) -> None:
        with suppress(OSError), open(self._answers, "wb", closefd=False) as answers:
            answers.write(json.dumps(message).encode() + b"\n")
