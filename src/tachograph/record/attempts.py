"""The links between the runs that `--retries` made of one job. They are kept where `tacho run` was given."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from tachograph.record import layout, schema


class Attempt(NamedTuple):
    """One run's place among them."""

    number: int = 1
    earlier: tuple[dict[str, Any], ...] = ()  # each has `run`, `attempt`, `cause` and `summary`
    next: str | None = None  # the id of the run that came after it
    decision: str | None = None  # why one did, or none did


def read(run_folder: Path) -> Attempt | None:
    with suppress(OSError):
        if found := schema.parse((run_folder / layout.ATTEMPT).read_bytes(), schema.is_attempt):
            return Attempt(found["number"], tuple(found["earlier"]), found["next"], found["decision"])
    return None


def write(run_folder: Path, attempt: Attempt) -> None:
    layout.write_json(str(run_folder / layout.ATTEMPT), attempt._asdict())


def last_of(run_folder: Path) -> Path:
    """The folder of the latest attempt that has followed this one, or else its own."""
    seen = {run_folder.name}
    while (attempt := read(run_folder)) and attempt.next and attempt.next not in seen:
        seen.add(attempt.next)
        if not (run_folder.with_name(attempt.next) / layout.MANIFEST).exists():
            break
        run_folder = run_folder.with_name(attempt.next)
    return run_folder
