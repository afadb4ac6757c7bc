"""This machine as one target among others, where the job is detached and its record followed."""

from __future__ import annotations

import os
import sys
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tachograph.common.errors import START_FAILED_CODE, TachoError
from tachograph.common.log import warn
from tachograph.job.spec import Job
from tachograph.record import create, layout
from tachograph.record.events import StartFailed
from tachograph.targets.base import NoRoom, NotStarted, Options, RemoteRequest, Target
from tachograph.targets.local import exec_recorder

# The record's readers are imported late, since every plain local job is checked by this class.
if TYPE_CHECKING:
    from tachograph.record.placement import Placement
    from tachograph.record.run import Recording
    from tachograph.record.tail import Tail

_POLL_SECONDS = 0.05


class LocalTarget(Target):
    """Runs each job under a detached recorder on this machine."""

    def __init__(self, url: str) -> None:
        super().__init__(url)
        self._tails: dict[Path, Tail] = {}

    def launch(self, job: Job, options: Options, placement: Placement) -> None:
        if placement.path.exists():
            return
        placement.state["recorder"] = recorder = create.new_recorder_name()
        placement.save()
        sys.stderr.flush()
        if not (child := os.fork()):
            try:
                os.setsid()  # Ctrl-C is for the caller, which withdraws the job
                folder = placement.run_folder / layout.RECORDERS / recorder
                os.environ[create.RECORDER_FOLDER_VARIABLE] = str(folder)
                exec_recorder.become_recorder(job, replace(options, detach=True))
            except (TachoError, OSError) as error:
                warn(str(error))
            finally:
                os._exit(START_FAILED_CODE)
        try:
            has_failed = os.waitpid(child, 0)[1]
        except (KeyboardInterrupt, SystemExit):
            with suppress(ChildProcessError):
                os.waitpid(child, 0)  # or it might start after the caller has found nothing to stop
            raise
        if has_failed:
            raise _failure(placement)

    def pull(self, placement: Placement, wait_seconds: float = 0) -> bool:
        from tachograph.record.tail import Tail

        time.sleep(min(wait_seconds, _POLL_SECONDS))
        if (recording := _recording(placement)) is None:
            return placement.is_another_nodes  # whose launch cannot be seen from here
        return self._tails.setdefault(recording.folder, Tail(recording)).now().is_running

    def ask(self, placement: Placement, request: RemoteRequest) -> list[Any]:
        return []  # the caller reaches this machine's processes itself

    def gpus(self) -> list[dict[str, Any]]:
        from tachograph.gpus.listing import listing

        return listing()


def _recording(placement: Placement) -> Recording | None:
    from tachograph.record.run import StoredRun

    return next(iter(StoredRun.open(placement.run_folder).recordings(of=[placement])), None)


def _failure(placement: Placement) -> NotStarted:
    if (recording := _recording(placement)) is None:
        return NotStarted()
    while recording.is_being_written():
        time.sleep(_POLL_SECONDS)
    failure = recording.first(StartFailed)
    return NoRoom() if failure and failure.no_room else NotStarted()
