"""Which files of the working folder travel with a job."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tachograph.common.errors import TachoError
from tachograph.common.log import warn
from tachograph.common.units import format_size
from tachograph.job.spec import Job
from tachograph.targets.protocol import transfer

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

WORK_IN_CONTAINER = "/tacho/work"

_MAX_FILES = 100_000
_MAX_NAMED = 12
# What tools leave behind, and no job misses.
_LITTER = re.compile(
    r"(^|/)(__pycache__|\.\w+_cache|\.(ipynb_checkpoints|idea|vscode|tox|nox|hypothesis))/"
    r"|(\.egg-info/|\.py[co]|\.DS_Store|\.sw[op]|~)$"
)

# The folder that a .gitignore is in, with its slash, and its patterns.
_Rules = list[tuple[str, "GitIgnoreSpec"]]


def folder_of(job: Job) -> Path:
    return Path(job.workdir or os.getcwd())


def files_to_send(job: Job, max_bytes: int) -> dict[str, os.stat_result]:
    """Files, links and folders by relative path, less what git would ignore."""
    top = folder_of(job)
    if job.workdir is None and top.resolve() in (Path.home().resolve(), Path("/")):
        warn(f"nothing is sent from {top}, which holds more than a project: set `workdir` if it should be")
        return {}
    ignored: list[str] = []
    found = _within_limits(top, max_bytes, ignored)
    if names := _worth_naming(ignored, found):
        more = f" and {len(names) - _MAX_NAMED:,} more" if len(names) > _MAX_NAMED else ""
        warn(f"not sent, since git ignores them: {ascii(', '.join(names[:_MAX_NAMED]))[1:-1]}{more}")
    return found


def sendable(top: Path, max_bytes: int) -> dict[str, os.stat_result]:
    """What a launch from this folder would send now, or nothing if it could not."""
    with suppress(TachoError, OSError):
        return _within_limits(top, max_bytes, [])
    return {}


def _within_limits(top: Path, max_bytes: int, ignored: list[str]) -> dict[str, os.stat_result]:
    found, total = {}, 0
    for name, status in _walk(str(top), "", _rules_above(top), ignored):
        found[name], total = status, total + status.st_size
        if total > max_bytes or len(found) > _MAX_FILES:
            limit = format_size(max_bytes) if total > max_bytes else f"{_MAX_FILES:,} files"
            raise TachoError(
                f"{top} holds more than {limit}, the most that is sent to this target. Most of what was "
                f"counted is in {_heaviest(found, total > max_bytes)}: list data and results in .gitignore, "
                "or set `workdir` to a smaller folder"
            )
    return found


def _walk(
    folder: str, inside: str, rules: _Rules, ignored: list[str]
) -> Iterator[tuple[str, os.stat_result]]:
    """Yields what is sent, and adds to `ignored` what is not. A folder's name there ends in a slash."""
    rules = rules + _rules_in(folder)
    with os.scandir(folder) as listing:
        entries = sorted(listing, key=lambda entry: entry.name)
    for entry in entries:
        is_folder = entry.is_dir(follow_symlinks=False)
        if (is_folder or entry.name == ".git") and transfer.stays_behind(entry.path):
            continue
        if not (is_folder or entry.is_symlink() or entry.is_file()):
            continue
        slash = "/" if is_folder else ""
        if _is_ignored(entry.path + slash, rules):
            ignored.append(inside + entry.name + slash)
            continue
        yield inside + entry.name, entry.stat(follow_symlinks=False)
        if is_folder:
            yield from _walk(entry.path, f"{inside}{entry.name}/", rules, ignored)


def _worth_naming(ignored: list[str], sent: dict[str, os.stat_result]) -> list[str]:
    """What a job might miss, folders and shallow names first.

    A folder stands for its content if only hidden files of it are sent, as `data/*` and a .gitkeep have it.
    """
    visible = [name for name, it in sent.items() if not stat.S_ISDIR(it.st_mode) and "/." not in f"/{name}"]
    filled = {folder for parent in set(map(os.path.dirname, visible)) for folder in _down_to(f"{parent}/")}
    names = {
        next((folder for folder in _down_to(name) if folder not in filled), name)
        for name in ignored
        if not _LITTER.search(name)
    }
    return sorted(names, key=lambda name: (not name.endswith("/"), name.count("/"), name))


def _down_to(name: str) -> list[str]:
    """The folders that a name is in, outermost first."""
    return [name[: at + 1] for at, character in enumerate(name) if character == "/"]


def _rules_above(top: Path) -> _Rules:
    """The ignore rules of the repository that the folder is in, unless they would leave out all of it."""
    folders = [top, *top.parents]
    root = next((place for place, folder in enumerate(folders) if (folder / ".git").exists()), 0)
    rules = [rule for folder in reversed(folders[1 : root + 1]) for rule in _rules_in(str(folder))]
    return [] if _is_ignored(f"{top}/", rules) else rules


def _rules_in(folder: str) -> _Rules:
    if not os.path.isfile(f"{folder}/.gitignore"):
        return []
    from pathspec import GitIgnoreSpec

    patterns: list[Any] = []
    for line in Path(folder, ".gitignore").read_text("utf-8-sig", "surrogateescape").splitlines():
        with suppress(ValueError):  # git, too, passes over a line that it cannot read
            patterns += GitIgnoreSpec.from_lines([line], backend="simple").patterns
    return [(os.path.join(folder, ""), GitIgnoreSpec(patterns, backend="simple"))]


def _is_ignored(path: str, rules: _Rules) -> bool:
    """Whether git would ignore it. The nearest .gitignore with anything to say decides."""
    verdicts = (patterns.check_file(path[len(folder) :]).include for folder, patterns in reversed(rules))
    return next((verdict for verdict in verdicts if verdict is not None), False)


def _heaviest(found: dict[str, os.stat_result], by_size: bool) -> str:
    weights: dict[str, int] = {}
    for name, status in found.items():
        first = name.partition("/")[0]
        weights[first] = weights.get(first, 0) + (status.st_size if by_size else 1)
    return max(weights, key=weights.__getitem__)
