"""Where the trouble began: the process, the line, and the error that was raised there."""

from __future__ import annotations

from dataclasses import dataclass, replace

from tachograph.analysis.node import NodeModel
from tachograph.analysis.output import writers
from tachograph.analysis.output.first_error import crashed_at, first_error
from tachograph.analysis.output.messages import ErrorMessage, Excerpt, Quote
from tachograph.analysis.run import RunModel
from tachograph.diagnosis import wording
from tachograph.diagnosis.rules import Cause, WithSource
from tachograph.diagnosis.verdict import Facts, Place, place_of
from tachograph.record.events import PodPlaced
from tachograph.record.frames import Stack, frame_to_name


class _QuotedSource(Quote, WithSource):
    """A place that a traceback gave, above its line of source."""


@dataclass(frozen=True)
class Origin:
    """It is empty for a job that did not fail, or that was only ended from outside."""

    place: Place | None = None
    text: str | None = None
    message: ErrorMessage | None = None
    stack: Stack = ()  # as the output gave it
    names_its_rank: bool = False  # the cause's own rows do

    @property
    def is_quoted(self) -> bool:
        return bool(self.text or self.stack)

    def rank_facts(self) -> Facts:
        if self.place is None or self.place.rank is None or self.names_its_rank:
            return {}
        return {"rank": f"{self.place.rank}" + (f" (pid {self.place.pid})" if self.place.pid else "")}

    def in_facts(self, facts: Facts) -> Facts:
        """The cause's rows, with the line below the error that was raised at it."""
        frame = frame_to_name(self.stack)
        if frame is None:
            return facts
        where = wording.place(frame)
        row = _QuotedSource(f"{where}\n{frame.source}") if frame.source else Quote(where)
        rows = list(facts.items())
        if self.message is None or not self.message.stack:
            return dict([*rows, ("line", row)])
        below = next((at for at, (_, text) in enumerate(rows, 1) if isinstance(text, Excerpt)), len(rows))
        return dict([*rows[:below], ("raised", row), *rows[below:]])


def origin_of(node: NodeModel, run: RunModel, cause: Cause) -> Origin:
    """That of the error which the cause quotes, or else of its victim, or of the rank that left first."""
    said = next((text for text in cause.facts.values() if isinstance(text, Excerpt)), None)
    message = None if said is None else said.message
    text = None if said is None else str(said)
    if cause.kind in ("crash", "oom_kill", "shm_full", "signal") and (
        cause.kind == "oom_kill" or not (message and message.frames)
    ):
        return replace(_of_a_victim(node, run, cause), text=text, message=message)
    if message:
        writer = writers.writer_of(node, run, message)
        rank = only_rank(node) if writer.rank is None else writer.rank
        is_known = message.stack or rank is not None
        place = place_of(node.name, message.stack, rank, writer.pid) if is_known else None
        return Origin(place, text, message, message.stack)
    if cause.kind == "error" and (left := writers.first_to_leave(node, run)):
        noticed = first_error(node)
        place = place_of(node.name, (), left.rank, left.pid)
        return Origin(place, noticed.summary if noticed else None, names_its_rank=True)
    return Origin()


def only_rank(node: NodeModel) -> int | None:
    """The rank of a node that has just one."""
    ranks = {process.rank for process in node.processes.values() if process.rank is not None}
    ranks = ranks or {placed.rank for placed in node.events(PodPlaced)}
    return ranks.pop() if len(ranks) == 1 else None


def _of_a_victim(node: NodeModel, run: RunModel, cause: Cause) -> Origin:
    victim = cause.victim
    if cause.kind == "signal" and victim is node.top:
        return Origin()
    rank = victim.rank if victim and victim is not node.top else None
    is_in_label = rank is not None
    if rank is None:
        rank = writers.rank_reported(node, run, victim)
    if rank is None:
        rank = only_rank(node)
    stack = crashed_at(node) if cause.kind == "crash" and not cause.origin else ()
    if victim is None and rank is None and not stack:
        return Origin()
    place = place_of(node.name, stack, rank, victim.pid if victim else None)
    return Origin(place, stack=stack, names_its_rank=is_in_label and cause.kind != "shm_full")
