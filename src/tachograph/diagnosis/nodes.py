"""Which node of a run failed first, as opposed to those that only failed because it had."""

from __future__ import annotations

import re
from enum import IntEnum
from typing import NamedTuple

from tachograph.common.units import counted, format_duration
from tachograph.diagnosis.causes.cluster import error_before_teardown
from tachograph.diagnosis.evidence import Evidence, remembered
from tachograph.diagnosis.kills import fatal_kill
from tachograph.diagnosis.last_words import last_words
from tachograph.diagnosis.messages import Message
from tachograph.diagnosis.verdict import Cause, Facts
from tachograph.record.events import PodPlaced

_LOST_A_PEER = re.compile(
    r"(?i)remote process exited|ncclRemoteError|Rendezvous\w*Error|DistNetworkError|DistStoreError"
)
# A file or a download can end like this too, so it counts only beside a sign of a peer.
_CUT_OFF = re.compile(
    r"(?i)timed? ?out|connection ?(?:reset|closed|refused|aborted)|broken ?pipe|EOFError|failed to recv"
)
_OF_A_PEER = re.compile(r"(?i)gloo|nccl|c10d|TCPStore|torch[/.]distributed|collective operation|by peer")
_OF_A_LAUNCHER = re.compile(r"ChildFailedError|CalledProcessError")
_TORCHRUNS_ROOT_CAUSE = re.compile(r"Root Cause.*?rank +: (\d+)", re.DOTALL)
# Clocks that nothing has compared may well be this far apart.
_SKEW_SECONDS = 1


class Standing(IntEnum):
    """The lowest speaks for the run."""

    PENDING = 0
    RUNNING = 1
    FAILED = 2
    SILENT = 3  # its record just stops
    LOST_TOUCH = 4
    TORN_DOWN = 5
    FINISHED = 6


class Node(NamedTuple):
    evidence: Evidence
    cause: Cause

    @property
    def standing(self) -> Standing:
        evidence, kind = self.evidence, self.cause.kind
        if kind == "running":
            return Standing.PENDING if evidence.events("pending") else Standing.RUNNING
        if kind in ("ok", "lost"):
            return Standing.FINISHED if kind == "ok" else Standing.SILENT
        if kind == "stopped" and evidence.events("torn_down") and not evidence.events("stop"):
            return Standing.TORN_DOWN
        if kind in ("error", "crash", "signal") and (first := _first_error(evidence)) and _lost_touch(first):
            return Standing.LOST_TOUCH
        return Standing.FAILED

    @property
    def failed_at(self) -> float:
        """By the first node's clock. A job may take long to exit, so this is when the trouble began."""
        evidence = self.evidence
        signs = (_first_error(evidence), fatal_kill(evidence))
        moment = min([evidence.end, *(sign.time for sign in signs if sign)])
        offset: float = next((event["offset"] for event in reversed(evidence.events("clock"))), 0)
        return evidence.recording.started_at + moment + offset

    @property
    def rank(self) -> int | None:
        """Of the process that failed, if that shows, or of the only rank on this node."""
        evidence, victim = self.evidence, self.cause.victim
        ranked = {
            process.pid: int(found[1])
            for process in evidence.processes.values()
            if (found := re.search(r"rank (\d+)", process.role or ""))
        }
        if victim and victim.pid in ranked and not (evidence.top and victim.pid == evidence.top.pid):
            return ranked[victim.pid]
        if (printed := _rank_that_printed(evidence)) is not None:
            return printed
        final = last_words(evidence).final
        if final and (named := _TORCHRUNS_ROOT_CAUSE.search(final.text)):
            return int(named[1])
        ranks = set(ranked.values()) or {event["rank"] for event in evidence.events("placed")}
        return ranks.pop() if len(ranks) == 1 else None

    @property
    def label(self) -> str:
        placed, rank = self.evidence.recording.first(PodPlaced), self.rank
        if not placed:
            return self.evidence.node if rank is None else f"rank {rank} on {self.evidence.node}"
        who = f"node rank {placed['rank']}" if rank is None else f"rank {rank}"
        return (
            who
            + (f" on {placed['node']}" if placed["node"] else "")
            + (f" (pod {placed['pod']})" if placed["pod"] else "")
        )


def in_order_of_blame(nodes: list[Node]) -> list[Node]:
    if len(nodes) == 1:
        return nodes
    return sorted(nodes, key=lambda node: (node.standing, node.failed_at if _has_failed(node) else 0))


def describe_failure(ordered: list[Node]) -> Facts:
    failed = [node for node in ordered if _has_failed(node)]
    if len(ordered) == 1 or not failed or all(node.evidence.events("stop") for node in failed):
        return {}
    first, *later = failed
    openings = {
        Standing.FAILED: "{} failed first",
        Standing.SILENT: "The record of {} stops with no ending",
        Standing.LOST_TOUCH: "{} failed first, with a time-out or a lost connection",
        Standing.TORN_DOWN: "{} did not fail by itself",
    }
    sentences = [openings[first.standing].format(first.label) + f": {first.cause.reason.removesuffix('.')}"]
    if later and later[0].standing == first.standing == Standing.FAILED:
        lead = later[0].failed_at - first.failed_at
        is_sure = lead > _SKEW_SECONDS or all(_has_common_clock(node.evidence) for node in (first, later[0]))
        doubt = "" if is_sure else ", by clocks that may differ by as much"
        sentences.append(f"{later[0].label} failed {format_duration(lead)} later{doubt}")
    others = [node for node in ordered if node is not first]
    fates = {
        Standing.FAILED: "failed after it",
        Standing.SILENT: "left no ending",
        Standing.LOST_TOUCH: "lost touch or timed out",
        Standing.TORN_DOWN: "had to be ended or withdrawn",
        Standing.RUNNING: "still running",
        Standing.PENDING: "not started",
        Standing.FINISHED: "finished",
    }
    counts = ((sum(node.standing == standing for node in others), fate) for standing, fate in fates.items())
    tally = ", ".join(f"{count} {fate}" for count, fate in counts if count)
    sentences.append(f"Of {counted(len(others), 'other')}, {tally}")
    stuck = [node for node in later if node.standing == Standing.TORN_DOWN and node.evidence.top]
    if first.standing == Standing.LOST_TOUCH and stuck:
        sentences.append(f"{stuck[0].label} neither failed nor finished, and may have been stuck")
    return {"node": " ".join(f"{_capitalized(sentence)}." for sentence in sentences)}


def _capitalized(sentence: str) -> str:
    """A host's name stays as it is."""
    return re.sub(r"^(?:node )?rank ", lambda found: found[0].capitalize(), sentence)


def _has_common_clock(evidence: Evidence) -> bool:
    return bool(evidence.events("clock")) or any(event["rank"] == 0 for event in evidence.events("placed"))


def _has_failed(node: Node) -> bool:
    return Standing.RUNNING < node.standing < Standing.FINISHED


@remembered
def _first_error(evidence: Evidence) -> Message | None:
    """A launcher's own error only reports its worker's."""
    own = [message for message in last_words(evidence).roots if not _OF_A_LAUNCHER.search(message.headline)]
    telling = [message for message in own if message.frames] or [it for it in own if _lost_touch(it)] or own
    return error_before_teardown(evidence) or next(iter(telling), None)


@remembered
def _rank_that_printed(evidence: Evidence) -> int | None:
    """PyTorch marks a traceback's lines with the rank. Its launcher may take a later rank for the first."""
    if not (error := _first_error(evidence)) or not error.frames:
        return None
    chunks = evidence.recording.output(last_segments=2).read()
    nearby = b"".join(chunk.data for chunk in chunks if abs(chunk.time - error.time) < 1)
    found = re.search(r"\[rank(\d+)\]: ?" + re.escape(error.headline), nearby.decode(errors="replace"))
    return int(found[1]) if found else None


def _lost_touch(message: Message) -> bool:
    text = message.text
    # Only the innermost frame, since a wrapper such as FSDP is among the callers of a model's own code.
    raised_in = message.frames[-1][0] if message.frames else ""
    is_cut_off = _CUT_OFF.search(text) and _OF_A_PEER.search(f"{text} {raised_in}")
    return bool(is_cut_off or _LOST_A_PEER.search(text)) and "DataLoader" not in text
