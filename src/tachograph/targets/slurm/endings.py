"""Adds to a record why Slurm ended its job.

The recorder cannot learn that from SIGTERM, and in a batch script it gets only SIGKILL. So whoever reads
the record first asks Slurm, and stores the answer, which Slurm does not keep for long.
"""

from __future__ import annotations

import os
import time
from contextlib import suppress

from tachograph.analysis import slurm, thresholds
from tachograph.analysis.node import NodeModel
from tachograph.record.event_log import append_event
from tachograph.record.events import Event, SlurmAsked, SlurmEnded
from tachograph.record.run import Recording, StoredRun
from tachograph.recorder import post_mortem
from tachograph.targets.slurm import reports


def to_conclude(run: StoredRun, own: Recording) -> list[Recording]:
    """What the verdict is about when a recorder ends: its own recording, or for a launcher, its tasks'."""
    if not own.is_launcher or not own.folder.exists():
        return examine(run, [own])
    found = [own if it.folder == own.folder else it for it in run.recordings()]
    recordings = [it for it in found if it is own or not it.is_launcher]
    for recording in recordings:
        recording.is_running = False  # srun has seen each task end, while a heartbeat is slow to show it
    return examine(run, [post_mortem.examine(recording) for recording in recordings])


def examine(run: StoredRun, recordings: list[Recording]) -> list[Recording]:
    """The recordings, with Slurm's reports added. It is asked at most once for each step."""
    steps: dict[tuple[int, int, int | None], list[Recording]] = {}
    for recording in recordings:
        if (place := recording.slurm) and not recording.mirror and not recording.is_running:
            steps.setdefault((place.job, place.restarts, place.step), []).append(recording)
    for tasks in steps.values():
        _examine_step(run, tasks)
    return recordings


def _examine_step(run: StoredRun, tasks: list[Recording]) -> None:
    known = next((stored for task in tasks if (stored := task.events_of(SlurmEnded))), [])
    answer = None
    for task in tasks:
        node = NodeModel(task)
        if task.has(SlurmEnded, SlurmAsked) or not task.slurm or not slurm.may_have_ended(node):
            continue
        found: list[Event] = [report for report in known if slurm.explains(node, report)]
        if not found:
            answer = answer or reports.ask(task.slurm, _srun_output(run))
            found += [report for report in answer.reports if slurm.explains(node, report)]
            has_settled = time.time() - task.started_at - node.end > thresholds.SLURM_NODE_FAILURE_SECONDS
            if not found and answer.is_complete and has_settled:
                found.append(SlurmAsked())
        _add(task, [type(event)(**vars(event)).at(node.end) for event in found])


def _srun_output(run: StoredRun) -> bytes:
    """The end of what the launcher's srun printed, which has the step's notice."""
    with suppress(OSError):
        if launcher := run.launcher():
            return b"".join(chunk.data for chunk in launcher.output(last_segments=2).read())
    return b""


def _add(recording: Recording, events: list[Event]) -> None:
    recording.events.extend(events)
    with suppress(OSError):
        if recording.folder.stat().st_uid == os.geteuid():  # root's file would be closed to the owner
            for event in events:
                append_event(str(recording.folder), "slurm", event)
