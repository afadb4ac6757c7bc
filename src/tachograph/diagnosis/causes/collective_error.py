"""A collective timed out or did not match, and no rank had failed on its own before."""

from __future__ import annotations

import re
import signal

from tachograph.analysis import thresholds
from tachograph.analysis.deaths import fatal_death
from tachograph.analysis.node import NodeModel, cached
from tachograph.analysis.output.first_error import first_error
from tachograph.analysis.output.messages import ErrorMessage, excerpt
from tachograph.analysis.output.reports import is_about_a_lost_peer
from tachograph.analysis.output.writers import first_to_leave, writer_of
from tachograph.analysis.run import RunModel
from tachograph.analysis.time.last_calls import LastCall, last_calls
from tachograph.analysis.time.whereabouts import Stance, Whereabouts, whereabouts
from tachograph.diagnosis import hangs, places
from tachograph.diagnosis.rules import Cause
from tachograph.diagnosis.verdict import Facts, Place
from tachograph.record.collectives import Collective
from tachograph.record.frames import frame_to_name

_TIMED_OUT = re.compile(
    r"Timed out waiting \d+ms for (?:send|recv)|Watchdog caught collective operation timeout"
    r"|failed to pass monitoredBarrier|Some NCCL operations have failed or timed out"
    r"|Application timeout caused pair closure|[Cc]ollective operation timeout"
)
_MISMATCHED = re.compile(
    r"Detected mismatch between collectives|op\.preamble\.length <= op\.nbytes|[Cc]ollective mismatch"
    r"|Received data size doesn't match expected size"
)
_TIMED_OUT_REASON, _DID_NOT_MATCH = "a collective timed out", "its ranks' collectives did not match"
_SAME_TENSORS = (
    "Every rank must make the same collectives in the same order, with tensors of one size and type."
)
_UNSEEN_ADVICE = (
    "Some rank was late, or made other calls. Record every rank with `tacho run`, and the verdict says which."
)


def explain(node: NodeModel, run: RunModel) -> Cause | None:
    error = first_error(node)
    if error is None or not _may_be_a_collectives(node, error):
        return None
    if not _is_explicit(error):
        return _after_a_rank_finished(node, run, error)
    found = _at_the_first_error(run)
    if any(it.main.process.status for it in found if it.stance is Stance.ENDED):
        return None  # a peer that was killed or failed is the cause
    facts: Facts = {"error": excerpt(error)}
    if _MISMATCHED.search(error.text):
        calls, rank = last_calls(run), writer_of(node, run, error).rank
        origin = next((_place(it) for it in calls if it.main.rank == rank), None)
        rows = _rows(calls, "last began") if origin else {}
        return Cause("collective_error", _DID_NOT_MATCH, rows | facts, _SAME_TENSORS, origin=origin)
    if len(found) < 2 and not any(it.main.group for it in found):
        return Cause("collective_error", _TIMED_OUT_REASON, facts, _UNSEEN_ADVICE, may_pass=True)
    hang = _hang(run)
    reason = f"{_TIMED_OUT_REASON}: {hang.reason}" if hang.reason else _TIMED_OUT_REASON
    return Cause(
        "collective_error",
        reason,
        hang.facts | facts,
        hang.advice or _UNSEEN_ADVICE,
        origin=hang.origin,
        may_pass=True,
    )


def _after_a_rank_finished(node: NodeModel, run: RunModel, error: ErrorMessage) -> Cause | None:
    """A lost connection is a mismatch if the rank at its other end exited with 0 after fewer calls."""
    left, calls = first_to_leave(node, run), last_calls(run)
    most = max((it.call.number for it in calls), default=0)
    finished = [
        it
        for it in calls
        if it.call.number < most and it.main.group and not it.main.group.has_subgroups
        if 0 in (it.main.process.status, it.main.node.status)
        or (left and (left.rank, left.status) == (it.main.rank, 0))
    ]
    if not finished:
        return None
    who = places.ranks(it.main.rank or 0 for it in finished)
    others = [it for it in calls if it not in finished]
    facts = (
        _rows(finished, "exited with code 0 after") | _rows(others, "went on to") | {"error": excerpt(error)}
    )
    reason = f"{_DID_NOT_MATCH}: {who} finished early"
    return Cause("collective_error", reason, facts, hangs.SAME_CALLS, origin=_place(finished[0]))


def _rows(calls: list[LastCall], verb: str) -> Facts:
    alike: dict[Collective, list[int]] = {}
    for main, call in calls:
        alike.setdefault(call._replace(time=0), []).append(main.rank or 0)
    rows = (
        hangs.row_for(
            ranks,
            places.at_line(
                f"{verb} collective {it.number:,} ({it.site.operation})", frame_to_name(it.site.stack)
            ),
        )
        for it, ranks in sorted(alike.items(), key=lambda pair: len(pair[1]))[: hangs.MAX_GROUPS]
    )
    return dict(rows)


def _place(last: LastCall) -> Place:
    return places.place_of_main(last.main, last.call.site.stack)


def _is_explicit(error: ErrorMessage) -> bool:
    return bool(_TIMED_OUT.search(error.text) or _MISMATCHED.search(error.text))


def _may_be_a_collectives(node: NodeModel, error: ErrorMessage) -> bool:
    death = fatal_death(node)
    died_first = death is not None and death.signal != signal.SIGABRT  # which is how a watchdog ends its rank
    return not died_first and (_is_explicit(error) or is_about_a_lost_peer(error))


@cached
def _at_the_first_error(run: RunModel) -> list[Whereabouts]:
    """Ranks give up one after another, so only the first to do so shows the others still in their places."""
    errors = [(node, first_error(node)) for node in run.nodes]
    time = min(
        run.common_time(node, it.time) for node, it in errors if it and _may_be_a_collectives(node, it)
    )
    return whereabouts(run, time - thresholds.BEFORE_ERROR_SECONDS, thresholds.WHEREABOUTS_SECONDS / 2)


@cached
def _hang(run: RunModel) -> hangs.Hang:
    return hangs.explain(_at_the_first_error(run))
