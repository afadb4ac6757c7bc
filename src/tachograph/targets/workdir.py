"""Which files of the working folder travel with a job."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from tachograph.errors import TachoError
from tachograph.job.spec import Job
from tachograph.recorder.voice import say
from tachograph.units import format_size

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

_MOST_FILES = 100_000

# The folder that a .gitignore is in, with a slash unless it is the top, and its patterns.
_Rules = list[tuple[str, "GitIgnoreSpec"]]


def folder_of(job: Job) -> Path:
    return Path(job.workdir or os.getcwd())


def files_to_send(job: Job, most_bytes: int) -> dict[str, os.stat_result]:
    """Files, links and folders by relative path, less what git would ignore."""
    top = folder_of(job)
    if job.workdir is None and top.resolve() in (Path.home().resolve(), Path("/")):
        say(f"nothing is sent from {top}, which holds more than a project: set `workdir` if it should be")
        return {}
    found, total = {}, 0
    for name, status in _walk(top, "", []):
        found[name], total = status, total + status.st_size
        if total > most_bytes or len(found) > _MOST_FILES:
            limit = format_size(most_bytes) if total > most_bytes else f"{_MOST_FILES:,} files"
            raise TachoError(
                f"{top} holds more than {limit}, the most that is sent to this target. Most of what was "
                f"counted is in {_heaviest(found, total > most_bytes)}: list data and results in .gitignore, "
                "or set `workdir` to a smaller folder"
            )
    return found


def _walk(top: Path, inside: str, rules: _Rules) -> Iterator[tuple[str, os.stat_result]]:
    with os.scandir(top / inside) as listing:
        entries = {entry.name: entry for entry in listing}
    if ".gitignore" in entries:
        from pathspec import GitIgnoreSpec

        lines = Path(entries[".gitignore"]).read_text("utf-8-sig", "surrogateescape").splitlines()
        rules = [*rules, (inside, GitIgnoreSpec.from_lines(lines, backend="simple"))]
    for name, entry in sorted(entries.items()):
        is_folder = entry.is_dir(follow_symlinks=False)
        # A virtual environment's paths and binaries are for this machine.
        if name == ".git" or (is_folder and os.path.exists(f"{entry.path}/pyvenv.cfg")):
            continue
        is_plain = is_folder or entry.is_symlink() or entry.is_file()
        if is_plain and not _is_ignored(inside + name + "/" * is_folder, rules):
            yield inside + name, entry.stat(follow_symlinks=False)
            if is_folder:
                yield from _walk(top, f"{inside}{name}/", rules)


def _is_ignored(path: str, rules: _Rules) -> bool:
    """The nearest .gitignore with anything to say decides."""
    verdicts = (patterns.check_file(path[len(inside) :]).include for inside, patterns in reversed(rules))
    return next((verdict for verdict in verdicts if verdict is not None), False)


def _heaviest(found: dict[str, os.stat_result], by_size: bool) -> str:
    weights: dict[str, int] = {}
    for name, status in found.items():
        first = name.partition("/")[0]
        weights[first] = weights.get(first, 0) + (status.st_size if by_size else 1)
    return max(weights, key=weights.__getitem__)
