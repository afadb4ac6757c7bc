"""The error with which a node's trouble began, and the rank that raised it."""

from __future__ import annotations

import re

from tachograph.analysis import thresholds
from tachograph.analysis.node import NodeModel, cached
from tachograph.analysis.output.final_error import final_error
from tachograph.analysis.output.messages import ErrorMessage, read_tail
from tachograph.record.events import TornDown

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


@cached
def first_error(node: NodeModel) -> ErrorMessage | None:
    """The earliest error that led to the end. A launcher's own only reports its worker's."""
    own = [message for message in final_error(node).roots if not _OF_A_LAUNCHER.search(message.headline)]
    telling = [it for it in own if it.frames] or [it for it in own if is_about_a_lost_peer(it)] or own
    return error_before_teardown(node) or next(iter(telling), None)


@cached
def error_before_teardown(node: NodeModel) -> ErrorMessage | None:
    """The uncaught error of a node that hung on its way out, and was ended after another had failed."""
    teardown = node.recording.first(TornDown)
    if teardown is None:
        return None
    found, work = read_tail(node.recording)
    last_work = max((line.time for line in work if line.time < teardown.time), default=0)
    since = max(last_work - thresholds.OTHER_RANKS_SECONDS, teardown.time - thresholds.COLLECTIVE_MAX_SECONDS)
    uncaught = (message for message in found if message.is_uncaught and not message.is_ignored)
    return next((message for message in uncaught if since < message.time < teardown.time), None)


@cached
def rank_in_output(node: NodeModel) -> int | None:
    """The rank that PyTorch put before the first error, or else the one that torchrun blames.

    In that order, since torchrun may take a later rank for the first.
    """
    error, final = first_error(node), final_error(node).message
    if error and error.frames:
        chunks = node.recording.output(thresholds.OUTPUT_TAIL_SEGMENTS).read()
        nearby = b"".join(
            it.data for it in chunks if abs(it.time - error.time) < thresholds.RANK_PREFIX_SECONDS
        )
        if found := re.search(
            r"\[rank(\d+)\]: ?" + re.escape(error.headline), nearby.decode(errors="replace")
        ):
            return int(found[1])
    named = _TORCHRUNS_ROOT_CAUSE.search(final.text) if final else None
    return int(named[1]) if named else None


def is_about_a_lost_peer(message: ErrorMessage) -> bool:
    text = message.text
    # Only the innermost frame, since a wrapper such as FSDP is among the callers of a model's own code.
    raised_in = message.frames[-1].file if message.frames else ""
    is_cut_off = _CUT_OFF.search(text) and _OF_A_PEER.search(f"{text} {raised_in}")
    return bool(is_cut_off or _LOST_A_PEER.search(text)) and "DataLoader" not in text
