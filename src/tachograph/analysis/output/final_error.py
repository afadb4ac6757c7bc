"""The errors that a job ended on, as opposed to those it printed and recovered from."""

from __future__ import annotations

import re
import signal
from dataclasses import dataclass, field

from tachograph.analysis import thresholds
from tachograph.analysis.node import NodeModel, cached
from tachograph.analysis.output import earlier, recovery, reports
from tachograph.analysis.output.messages import ErrorMessage, Excerpt, excerpt
from tachograph.analysis.output.tail import tail_of


@dataclass(frozen=True)
class FinalError:
    """What a job printed as it failed. It is empty for one that did not end on an error."""

    message: ErrorMessage | None = None
    first: ErrorMessage | None = None  # the same, or an earlier one that it follows from
    assertion: ErrorMessage | None = None  # of a GPU kernel, which the first follows from in turn
    roots: list[ErrorMessage] = field(default_factory=list)  # all those, and their causes, oldest first
    # From its last moments, but not shown to be the cause:
    nearby: list[ErrorMessage] = field(default_factory=list)
    last_work: float = 0  # when it last printed something ordinary

    @property
    def is_secondary(self) -> bool:
        """Whether the last only reports another process's trouble, as a time-out does."""
        return self.message is not None and any(map(reports.is_secondary, self.message.chain))

    @property
    def is_explained(self) -> bool:
        """Whether the first is some process's own error."""
        return self.first is not None and earlier.is_own(self.first)

    @property
    def exits(self) -> list[reports.ReportedExit]:
        return [it for message in self.roots for it in reports.exits_in(message)]

    def quote(self, pattern: str, or_nearby: bool = False) -> Excerpt | None:
        """The line that matches. A nearby one should be asked for only with a measurement that agrees."""
        searched = self.roots + self.nearby if or_nearby else self.roots
        return next(
            (excerpt(it, line) for it in searched for line in it.lines if re.search(pattern, line)), None
        )


@cached
def final_error(node: NodeModel) -> FinalError:
    if not (node.failed_by_itself or node.status in (-signal.SIGSEGV, -signal.SIGKILL)):
        return FinalError()
    errors = [it for it in tail_of(node).errors if not it.is_ignored]
    final = _last_words(node, errors)
    if final is None:
        return FinalError(nearby=[] if node.status == -signal.SIGKILL else _handled_at_the_end(node, errors))
    together = _together_with(node, final, errors)
    first = _first(node, final, together)
    assertion = earlier.device_assertion_before(node, first)
    leading = [assertion] if assertion else []
    roots = list(dict.fromkeys(leading + [it for message in (first, *together) for it in message.chain]))
    nearby = [it.context for it in final.chain if it.context]
    nearby += [it for it in errors[-thresholds.MAX_MESSAGES :] if it.position > final.position]
    before = final.time - thresholds.SAME_INSTANT_SECONDS
    printed = (line for line in tail_of(node).between(-1) if not (line.is_goodbye or line.is_bar))
    last_work = max((line.time for line in printed if line.says_recovered or line.time < before), default=0)
    return FinalError(final, first, assertion, roots, nearby, last_work)


def _last_words(node: NodeModel, errors: list[ErrorMessage]) -> ErrorMessage | None:
    """The last error of the most telling kind, if the job ended with it."""
    fatal = [it for it in errors if recovery.is_fatal(it)]
    if node.status == -signal.SIGKILL:  # which is how Lightning ends itself when a rank has failed
        kinds = [[it for it in fatal if not it.frames and recovery.ended_at_once(node, it)]]
    elif node.status == -signal.SIGSEGV:  # an interpreter may crash on its way out
        kinds = [[it for it in fatal[-1:] if recovery.ended_at_once(node, it)]]
    else:
        kinds = [fatal, [it for it in errors if it.frames], errors]
        # An exit handler may log errors too, but not that much later.
        if fatal and kinds[1] and kinds[1][-1].time - fatal[-1].time > thresholds.EXIT_WAITING_SECONDS:
            kinds.insert(0, kinds[1])
    return next((it for kind in kinds for it in kind[-1:] if recovery.ended_with(node, it)), None)


def _together_with(node: NodeModel, final: ErrorMessage, errors: list[ErrorMessage]) -> list[ErrorMessage]:
    """The last error, after the others that tell of the same failure, with no work among them."""
    if final.frames and earlier.is_own(final):
        return [final]
    is_a_line = not final.frames and not reports.is_a_launchers(final)
    together = [final]
    for message in reversed([it for it in errors if it.position < final.position]):
        if len(together) >= thresholds.MAX_MESSAGES:
            break
        if is_a_line and not message.frames:
            if recovery.said_more(node, message, together[0]) or not recovery.did_little_between(
                node, message.time, final.time
            ):
                break
        elif earlier.is_own(message):
            continue
        elif not earlier.is_part_of(node, message, together[0]):
            break
        together.insert(0, message)
    return together


def _first(node: NodeModel, final: ErrorMessage, together: list[ErrorMessage]) -> ErrorMessage:
    own = list(filter(earlier.is_own, together))
    if own and final.frames:
        # Only the labels of ranks show that an earlier traceback is not that of an earlier program.
        has_peers = final.writer.rank is not None or reports.is_a_launchers(final)
        return earlier.earliest_with(node, final) if has_peers else final
    # A runtime says much around its exception, and NCCL much around its time-out.
    peers = [it for it in together if reports.is_about_a_lost_peer(it)]
    if telling := [it for it in own if "what():" in it.headline] or ([] if peers else own[-1:]):
        return telling[0]
    secondary = [it for message in together if message not in own for it in message.chain]
    raised = [it for it in together if it.frames and not reports.is_a_launchers(it)]
    return earlier.error_behind(node, secondary) or (raised or peers or together)[0]


def _handled_at_the_end(node: NodeModel, errors: list[ErrorMessage]) -> list[ErrorMessage]:
    """The errors that a job logged just before it left, with hardly a word more."""
    return [
        message
        for message in errors[-thresholds.MAX_HANDLED_ERRORS :]
        if node.end - message.time < thresholds.HANDLED_ERROR_SECONDS
        for after in [[it for it in tail_of(node).between(message.position) if not it.is_bar]]
        if len(after) <= thresholds.HANDLED_ERROR_LINES and not any(line.says_recovered for line in after)
    ]
