"""Stacks as text for the terminal."""

from __future__ import annotations

from collections.abc import Iterator

from tachograph.common.units import format_duration
from tachograph.profiling.stacks import Dump
from tachograph.record.frames import Stack, ThreadStack, own_frame
from tachograph.record.stacks import RAN, SLEPT, WAITED_FOR_CORE

_MAX_NAMED = 8  # of the processes that are alike
_STATES: dict[str | None, str] = {RAN: "running", WAITED_FOR_CORE: "waiting for a core", SLEPT: "asleep"}


def as_lines(dumps: list[Dump]) -> list[str]:
    """The dumps as text. Processes with the same stacks are printed once, and the odd ones first."""
    has_nodes = len({dump.node for dump in dumps}) > 1
    alike: dict[object, list[Dump]] = {}
    for dump in dumps:
        alike.setdefault((dump.error, *sorted(str(it.stack) for it in dump.threads)), []).append(dump)
    lines = []
    for group in sorted(alike.values(), key=lambda it: (not _runs_own_code(it[0]), len(it))):
        for dump in group[:_MAX_NAMED]:
            when = "" if dump.time is None else f", captured {format_duration(dump.time)} in"
            lines.append(dump.label + (f" on {dump.node}" if has_nodes else "") + when)
        if len(group) > _MAX_NAMED:
            lines.append(f"and {len(group) - _MAX_NAMED:,} more")
        if not group[0].threads:
            lines.append(f"  {group[0].error or 'No thread is running Python code.'}")
        lines += [*_thread_lines(group[0].threads), ""]
    return lines[:-1]


def _runs_own_code(dump: Dump) -> bool:
    return any(own_frame(thread.stack) for thread in dump.threads)


def _thread_lines(threads: list[ThreadStack]) -> Iterator[str]:
    alike: dict[Stack, list[ThreadStack]] = {}
    for thread in threads:
        alike.setdefault(thread.stack, []).append(thread)
    for thread, *more in alike.values():
        name = (thread.name or "Unnamed thread") + (f" and {len(more)} more" if more else "")
        doing = f"waiting {thread.waits}" if thread.waits else _STATES.get(thread.state)
        yield f"  {name}, {doing}" if doing else f"  {name}"
        for frame in thread.stack:
            place = f"{frame.file}:{frame.line}" if frame.line else frame.file
            yield f"    {place} in {frame.function}" if place else f"    {frame.function}"
            if frame.source:
                yield f"      {frame.source}"
