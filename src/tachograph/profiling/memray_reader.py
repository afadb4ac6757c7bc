"""Prints a memray capture as JSON. The traced process's own Python runs it, so it imports nothing of ours.

Its arguments are the capture, and `leaks` or `allocated`.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable
from importlib import import_module
from typing import Any

_FREEING = ("FREE", "MUNMAP", "PYMALLOC_FREE")
# The code that memray injects is traced too.
_INJECTED = {"activate_tracker", "deactivate_because_timer_elapsed", "track_for_duration"}


def _by_stack(records: Iterable[Any], freeing: set[int]) -> Iterable[list[Any]]:
    """One record of each stack, with that stack's bytes: there are millions, and naming frames is slow."""
    totals: dict[tuple[int, int], list[Any]] = {}
    for record in records:
        if record.allocator not in freeing:
            totals.setdefault((record.stack_id, record.native_stack_id), [record, 0])[1] += record.size
    return totals.values()


def main(capture: str, view: str) -> None:
    memray = import_module("memray")
    reader = memray.FileReader(capture)
    records = reader.get_leaked_allocation_records() if view == "leaks" else reader.get_allocation_records()
    stacks = []
    for record, size in _by_stack(records, {int(memray.AllocatorType[name]) for name in _FREEING}):
        python = record.stack_trace()
        if any(file == "<string>" and function in _INJECTED for function, file, _ in python):
            continue
        frames = record.hybrid_stack_trace() if reader.metadata.has_native_traces else python
        marked = [
            [file, line, function, (function, file, line) not in python] for function, file, line in frames
        ]
        stacks.append({"bytes": size, "frames": marked})
    print(json.dumps(stacks))


if __name__ == "__main__":
    main(*sys.argv[1:])
