"""Prints each stack of a memray capture and its bytes, largest first, as JSON.

The traced process's own Python runs it, so it imports nothing of ours.
Its arguments are the capture, and `leaks` or `allocated`.
"""

from __future__ import annotations

import json
import sys
from collections import Counter
from collections.abc import Iterable
from importlib import import_module
from typing import Any

_FREEING = ("FREE", "MUNMAP", "PYMALLOC_FREE")
# The code that memray injects is traced too. It has threads of its own, which are known by these calls.
_INJECTED_FILES = ("<string>", "_memray_attach_hook.py")
_INJECTED = ("activate_tracker", "deactivate_because_timer_elapsed", "track_for_duration")


def _by_stack(records: Iterable[Any], freeing: set[int]) -> list[list[Any]]:
    """One record of each stack, with that stack's bytes: there are millions, and naming frames is slow."""
    totals: dict[tuple[int, int, int], list[Any]] = {}
    for record in records:
        if record.allocator not in freeing:
            key = record.tid, record.stack_id, record.native_stack_id
            totals.setdefault(key, [record, 0])[1] += record.size
    return list(totals.values())


def _is_injected(record: Any) -> bool:
    return any(
        file in _INJECTED_FILES and function in _INJECTED for function, file, _ in record.stack_trace()
    )


def _frames(record: Any, has_native: bool) -> list[tuple[str, int, str, bool]]:
    """A record's frames, each with whether it is native, less those that only started the interpreter."""
    python = record.stack_trace()
    frames = list(record.hybrid_stack_trace() if has_native else python)
    while python and frames and frames[-1] not in python:
        frames.pop()
    return [(file, line, function, (function, file, line) not in python) for function, file, line in frames]


def main(capture: str, view: str) -> None:
    memray = import_module("memray")
    reader = memray.FileReader(capture)
    if view == "leaks":
        records = reader.get_leaked_allocation_records(merge_threads=False)
    else:
        records = reader.get_allocation_records()
    totals = _by_stack(records, {int(memray.AllocatorType[name]) for name in _FREEING})
    injected = {record.tid for record, _ in totals if _is_injected(record)}
    sizes: Counter[object] = Counter()
    for record, size in totals:
        if record.tid not in injected:
            sizes[tuple(_frames(record, reader.metadata.has_native_traces))] += size
    print(json.dumps(sizes.most_common()))


if __name__ == "__main__":
    main(*sys.argv[1:])
