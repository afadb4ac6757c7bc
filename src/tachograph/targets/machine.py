"""This machine as one target among others, where the job is detached and its record followed."""

from __future__ import annotations

import os
import sys
import time
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from tachograph.errors import TachoError
from tachograph.job.spec import Job
from tachograph.recorder.plan import START_FAILED
from tachograph.recorder.voice import say
from tachograph.targets import local
from tachograph.targets.base import NoRoom, NotStarted, Options, Request, Target

if TYPE_CHECKING:
    from tachograph.record.placement import Placement

_POLL_SECONDS = 0.05


class LocalTarget(Target):
    def launch(self, job: Job, options: Options, placement: Placement) -> None:
        if placement.path.exists():
            return
        placement.save()
        sys.stderr.flush()
        if not (child := os.fork()):
            try:
                local.become_recorder(job, replace(options, detach=True))
            except (TachoError, OSError) as error:
                say(str(error))
            finally:
                os._exit(START_FAILED)
        if os.waitpid(child, 0)[1]:
            raise _failure(placement)

    def pull(self, placement: Placement, patience: float = 0) -> bool:
        from tachograph.record.run import Run

        time.sleep(min(patience, _POLL_SECONDS))
        return any(
            found.is_here and found.is_running for found in Run.open(placement.run_folder).recordings()
        )

    def ask(self, placement: Placement, request: Request) -> list[Any]:
        return []  # the caller reaches this machine's processes itself

    def gpus(self) -> list[dict[str, Any]]:
        from tachograph.gpus.listing import listing

        return listing()


def _failure(placement: Placement) -> NotStarted:
    from tachograph.record.run import Run

    recordings = [found for found in Run.open(placement.run_folder).recordings() if found.is_here]
    for recording in recordings[-1:]:
        while recording.is_being_written():
            time.sleep(_POLL_SECONDS)
        if (recording.first("start_failed") or {}).get("no_room"):
            return NoRoom()
    return NotStarted()
