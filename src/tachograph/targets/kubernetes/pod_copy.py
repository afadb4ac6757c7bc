"""The copy, here, of one pod's record. What never arrived is a hole in its files, and so a gap."""

from __future__ import annotations

import fcntl
import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from typing import Any

from tachograph.cluster.api import Object
from tachograph.common.units import format_duration
from tachograph.record import layout, output
from tachograph.record.events import Event, PodPending, PodPlaced, Unobserved
from tachograph.record.home import make_folder
from tachograph.record.placement import Placement
from tachograph.record.run import Recording
from tachograph.targets.kubernetes.names import tag_of
from tachograph.targets.kubernetes.termination import Termination, events_of
from tachograph.targets.protocol import mirror, pod_log
from tachograph.targets.protocol.pod_log import Piece, PodLogLine
from tachograph.targets.protocol.wire import WireMessage

_NOTES, _EVENTS = "pod.json", f"target{layout.EVENTS_SUFFIX}"
_TERMINATION_KEY = "fate"  # as it is stored
_KEEP_IT_ALL = "kubernetes.recordClaim keeps all of it"


@dataclass
class PodNotes:
    """What is known of a pod and of how far its log has been read. It is stored in `pod.json`."""

    uid: str | None = None
    pod: str | None = None
    node: str | None = None
    pending: str | None = None  # why it has not started
    # Of the last line that was read:
    sender: str | None = None
    number: int = -1
    sent_at: float | None = None
    time: float = 0
    has_record: bool = False
    has_last_line: bool = False
    gaps: list[list[float]] = field(default_factory=list)
    was_replaced: bool = False
    stop_grace: float | None = None
    termination: list[Any] | None = None
    log_error: str | None = None
    is_closed: bool = False

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> PodNotes:
        return cls(**{"termination" if key == _TERMINATION_KEY else key: it for key, it in stored.items()})

    def as_json(self) -> dict[str, Any]:
        return {_TERMINATION_KEY if key == "termination" else key: it for key, it in asdict(self).items()}


class PodCopy:
    """The copy of one rank's record. It is safe beside other threads and processes."""

    def __init__(self, placement: Placement, rank: int) -> None:
        self._placement, self.rank = placement, rank
        self.host = f"{placement.state['name']}-{rank}"
        self.name = pod_log.recorder_name(tag_of(placement.state["name"]), rank)
        self.folder = placement.run_folder / layout.RECORDERS / self.name

    @property
    def notes(self) -> PodNotes:
        with suppress(FileNotFoundError):
            return PodNotes.from_json(json.loads((self.folder / _NOTES).read_bytes()))
        return PodNotes()

    @property
    def recording(self) -> Recording:
        return Recording(self.folder, json.loads((self.folder / layout.METADATA).read_bytes()))

    @contextmanager
    def changing(self) -> Iterator[PodNotes]:
        make_folder(self.folder)
        lock = os.open(self.folder, os.O_RDONLY)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            notes, before = self.notes, self.notes
            yield notes
            is_new = not (self.folder / layout.METADATA).exists()
            if is_new:
                self._mark(is_running=True)
                layout.write_json(str(self.folder / layout.METADATA), self._provisional_metadata())
            if is_new or notes.pending or _told(notes) != _told(before):
                self._write_events(notes)
                self._mark(is_running=not notes.termination)
            if notes != before:
                layout.write_json(str(self.folder / _NOTES), notes.as_json())
        finally:
            os.close(lock)

    def see(self, pod: Object) -> None:
        metadata = pod["metadata"]
        with self.changing() as notes:
            if notes.uid not in (None, metadata["uid"]):  # a queue has suspended the Job, and let it go again
                for path in self.folder.iterdir():
                    path.unlink()
                vars(notes).update(asdict(PodNotes(was_replaced=notes.has_record)))
            notes.uid, notes.pod, notes.node = metadata["uid"], metadata["name"], pod["spec"].get("nodeName")

    def end(self, termination: Termination, log_error: str | None = None) -> None:
        """Records how the pod ended, and closes the copy unless its log may yet be read."""
        with self.changing() as notes:
            if not notes.is_closed:
                notes.termination, notes.pending = list(termination), None
                notes.log_error, notes.is_closed = log_error, log_error is None

    def take(self, line: PodLogLine) -> None:
        with self.changing() as notes:
            expected = notes.number + 1 if line.sender == notes.sender else 0
            if line.number < expected:
                return
            if line.number > expected or line.is_short:
                notes.gaps.append([notes.time, line.time])
            for piece in line.pieces:
                self._store(piece)
                notes.has_record |= piece.name == layout.METADATA
            notes.sender, notes.number, notes.sent_at, notes.time = line[:4]
            notes.has_last_line, notes.pending, notes.log_error = line.is_last, None, None

    def _store(self, piece: Piece) -> None:
        path = self.folder / piece.name
        if piece.name == layout.METADATA:
            layout.write_atomically(str(path), piece.data)
        elif piece.name not in (_NOTES, _EVENTS, layout.MIRROR):
            if piece.name.startswith(layout.OUTPUT_PREFIX) and not path.exists():
                self._drop_old_output()
            if piece.name.startswith(layout.STACK_SAMPLES_PREFIX) and not path.exists():
                self._drop_old_stack_samples()
            with open(layout.open_private(str(path), appends=False), "wb") as file:
                file.seek(piece.offset)
                file.write(piece.data)

    def _drop_old_output(self) -> None:
        segments = sorted(self.folder.glob(f"{layout.OUTPUT_PREFIX}*"))
        for segment in segments[output.HEAD_SEGMENTS : 1 - output.TAIL_SEGMENTS]:
            segment.unlink()

    def _drop_old_stack_samples(self) -> None:
        for segment in sorted(self.folder.glob(f"{layout.STACK_SAMPLES_PREFIX}*"))[: -layout.STACK_SEGMENTS]:
            segment.unlink()

    def _mark(self, is_running: bool) -> None:
        mirror.apply(self._placement, [WireMessage({"recorder": self.name, "is_running": is_running})])

    def _provisional_metadata(self) -> dict[str, Any]:
        place = {"node": self.host, "boot_id": None, "pid_namespace": None}
        unknown = dict.fromkeys(("cpus_available", "slurm_seconds_left"))
        origins = dict.fromkeys(("uptime_origin", "monotonic_origin"), 0)
        limits = dict.fromkeys(("memory", "cpus", "shm"))
        known: dict[str, Any] = self._placement.state["about"]
        return {"place": place, "watching": False, "limits_set": limits, **unknown, **origins, **known}

    def _write_events(self, notes: PodNotes) -> None:
        recording = self.recording
        found: list[Event] = [PodPlaced(rank=self.rank, pod=notes.pod, node=notes.node)]
        found += [Unobserved(subject=what, reason=why) for what, why in _unseen(notes)]
        if notes.termination:
            recording.events = [event for event in recording.events if not event.is_from_cluster]
            found += events_of(Termination(*notes.termination), recording, notes.has_record, notes.stop_grace)
        elif notes.pending and not notes.has_record:
            found.append(PodPending(time=max(0, time.time() - recording.started_at), text=notes.pending))
        lines = "".join(json.dumps(event.as_json() | {"is_from_cluster": True}) + "\n" for event in found)
        layout.write_atomically(str(self.folder / _EVENTS), lines.encode())


def _told(notes: PodNotes) -> dict[str, Any]:
    """What the events depend on."""
    return {key: value for key, value in vars(notes).items() if key not in ("number", "sent_at", "time")}


def _unseen(notes: PodNotes) -> Iterator[tuple[str, str]]:
    if notes.gaps:
        since, until = (format_duration(moment) for moment in (notes.gaps[0][0], notes.gaps[-1][1]))
        yield (
            f"part of the record between {since} and {until}",
            f"a pod's log holds only so much: {_KEEP_IT_ALL}",
        )
    if notes.was_replaced:
        yield "the record of an earlier pod", "the Job was suspended, and began again"
    termination = Termination(*notes.termination or ())
    may_have_run = not termination.not_started and (
        notes.stop_grace is None or termination.exit_code is not None
    )
    if (
        (notes.termination or notes.log_error)
        and not notes.has_last_line
        and (notes.has_record or may_have_run)
    ):
        what = f"anything after {format_duration(notes.time)}" if notes.has_record else "the pod's record"
        gone = f"the pod or its log was gone before it was read: {_KEEP_IT_ALL}"
        yield what, gone if notes.is_closed else f"its log cannot be read for now: {notes.log_error}"
        if termination.is_counted_as_failed and notes.stop_grace is None:
            yield "the pod's exit code", "the Job counts the pod as failed, and keeps no more than that"
