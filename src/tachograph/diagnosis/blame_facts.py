"""The rows of a verdict that tell which lines are to blame."""

from __future__ import annotations

import re

from tachograph.analysis import thresholds
from tachograph.analysis.profile.model import LineTotal, Profile
from tachograph.common.units import counted, format_size
from tachograph.diagnosis.blame import Blame
from tachograph.diagnosis.known_stacks import thread_without_own_code
from tachograph.diagnosis.rules import Supporting, WithSource
from tachograph.diagnosis.verdict import Facts
from tachograph.diagnosis.wording import place
from tachograph.record.frames import INSTALLED, is_importing

_MAX_CALLERS = _MAX_OTHER_CULPRITS = 3
_MIN_CALLS, _MAX_CALLS = 3, 8  # within a library; with fewer, the user's line says it all
_PLUMBING = re.compile(r"[_<]|(?:wrap|decorat|inner|closure)")
_MEASURES = {"held": "", "rise": " of the rise", "growth": ", and growing,"}
_SETTINGS_THAT_SHOW_LINES = {
    "libarrow.": "--env ARROW_DEFAULT_MEMORY_POOL=system",
    "libjax_": 'jax.config.update("jax_cpu_enable_async_dispatch", False)',
}


def blame_facts(blame: Blame | None) -> Facts:
    if blame is None:
        return {}

    def size(line: LineTotal) -> str:
        return format_size(line.amount) + _MEASURES[blame.measure]

    culprits = blame.culprits
    facts: Facts = {}
    if culprits:
        text, frame = f"{size(culprits[0])} was allocated at {_allocation(culprits[0])}", culprits[0].frame
        facts["line"] = WithSource(f"{text}\n  {frame.source}") if frame and frame.source else text
        if thread := thread_without_own_code(culprits[0].stack):
            facts["thread"] = f"That is in {thread}. None of your code is in its stack."
        elif inside := library_calls(culprits[0]):
            facts["inside"] = inside
        if called_from := callers(culprits[0]):
            facts["callers"] = Supporting(called_from)
    if others := culprits[1 : 1 + _MAX_OTHER_CULPRITS]:
        facts["also"] = "\n".join(f"{format_size(line.amount)} at {place(line.frame)}" for line in others)
    for line in blame.libraries[:1]:
        facts["library"] = (
            f"{size(line)} was taken by {place(None, line.library)}, in a way that does not show for which "
            f"line.{_how_to_see_lines(line.library)}"
        )
    for line in blame.doubtful[:1]:
        facts["objects"] = (
            f"{size(line)} is in small objects whose memory was first taken at {place(line.frame)}. Python "
            "hands such memory on unseen, so the line that keeps them may be another in the same loop."
        )
    return facts | {"heap": Supporting(_account(blame.profile) + ("" if culprits else " No line is blamed."))}


def _allocation(line: LineTotal) -> str:
    text = place(line.frame)
    if line.processes > 1:
        text += f", across {counted(line.processes, 'process')}"
    if line.requested > thresholds.UNTOUCHED_RATIO * line.amount:
        text += f", which asked for {format_size(line.requested)}"
    return text


def callers(line: LineTotal) -> str:
    """The user's lines that called this one. The bug is often in a caller that keeps the result."""
    assert line.frame
    places = [(frame.file, frame.line) for frame in line.stack]
    found = [
        line.stack[at]
        for at in range(places.index((line.frame.file, line.frame.line)) + 1, len(places))
        # A comprehension is called from its own line.
        if line.stack[at].own and places[at] != places[at - 1]
    ]
    return "\n".join(
        place(frame, is_brief=True) + (f":  {frame.source}" if frame.source else "")
        for frame in found[:_MAX_CALLERS]
    )


def library_calls(line: LineTotal) -> str | None:
    """The way from the user's line to the allocation, where that line only hands over to a library."""
    assert line.frame
    inner = line.stack[: line.stack.index(line.frame)]
    names = dict.fromkeys(frame.function for frame in reversed(inner) if not _PLUMBING.match(frame.function))
    calls = list(names)
    if len(calls) < _MIN_CALLS or is_importing(line.stack):
        return None
    if len(calls) > _MAX_CALLS:
        calls[1 : 1 - _MAX_CALLS] = ["…"]
    installed = INSTALLED.match(inner[0].file)
    file = inner[0].file[len(installed[1]) + 1 :] if installed else inner[0].file.rpartition("/")[2]
    return f"{' > '.join(calls)}, at {file}:{inner[0].line}"


def _how_to_see_lines(library: str | None) -> str:
    settings = (
        it for prefix, it in _SETTINGS_THAT_SHOW_LINES.items() if library and library.startswith(prefix)
    )
    return next((f" It may show in a run with `{setting}`." for setting in settings), "")


def _account(profile: Profile) -> str:
    account = profile.account
    live = min(account.counted, profile.total + account.unlisted)
    kept = (
        f", {format_size(account.retained)} was freed but kept by the allocator," if account.retained else ""
    )
    return (
        f"Of the job's {format_size(account.counted)}, {format_size(live)} was in live allocations{kept} "
        f"and {format_size(profile.unexplained)} is unexplained."
    )
