"""Moves what jobs have written between the folders of runs that overlap, so that each can resume."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from tachograph.common.units import MIB, format_size
from tachograph.remote.folders import files, outputs
from tachograph.remote.folders.outputs import Entries
from tachograph.remote.folders.working_folder import SentFile, WorkingFolder
from tachograph.targets.protocol import transfer
from tachograph.targets.protocol.transfer import FileEntry

# Of the files that are not outputs, so much is copied, newest first. The rest is data, which is linked.
_MAX_COPIED_BYTES, _MAX_COPIED_FILES = 256 * MIB, 2000
# The files of a virtual environment that hold its path, or that of a project installed with `pip -e`.
_HOLDS_PATHS = re.compile(r"bin/[^/]+|pyvenv\.cfg|.*/site-packages/([^/]+\.(pth|egg-link)|__editable__[^/]+)")
_MAX_SCRIPT_BYTES = MIB


def borrow(
    folder: WorkingFolder, lasting: WorkingFolder, named: list[str], tell: Callable[[str], None]
) -> None:
    """Gives a side folder what jobs have written in the lasting one, which is in use."""
    for name, entry in sorted(folder.borrowed.items(), reverse=True):
        if not os.path.lexists(lasting.path / name):
            folder.sent.setdefault(name, SentFile(entry, None))  # so that it is withdrawn
            del folder.borrowed[name]
    news, made = _news(lasting, folder)
    folder.borrowed |= made
    wanted = [name for name in news if transfer.is_under(name, named)]
    size = sum(news[name].size for name in wanted)
    copied = set(wanted) if files.has_room(size) else set()
    if copied and size >= files.MIN_ANNOUNCED_BYTES:
        tell(f"copying the outputs of earlier runs first, {format_size(size)}")
    environments = _environments(news)
    others = [name for name in news.keys() - set(wanted) if not name.startswith(environments)]
    copied |= _newest({name: news[name] for name in others})
    shared, closed = set(), []
    for name, entry in news.items():
        source, path = lasting.path / name, folder.path / name
        try:
            if not _rewrite(name, entry, lasting, folder, environments):
                if name in copied or not _link(source, path):
                    files.copy(source, path, entry)
                elif not name.startswith(environments):
                    shared.add(name.partition("/")[0])
            folder.borrowed[name] = FileEntry.of(path.lstat())
        except FileNotFoundError:  # a running job deletes its old checkpoints
            pass
        except PermissionError:
            closed.append(name)
    if shared:
        tell(
            f"too large to copy, and so shared with the run in {lasting.name}: {files.listed(sorted(shared))}"
        )
    if closed:
        tell(f"left out, since your user there may not read them: {files.listed(closed)}")


def absorb(folder: WorkingFolder, side: WorkingFolder, tell: Callable[[str], None]) -> None:
    """Moves what jobs wrote in a free side folder, and deletes it. Of two files, the newer stays."""
    users = side.users()
    outputs.save(side, tell)
    news, _ = _news(side, folder)
    environments = _environments(dict(files.walk(side.path)))
    for name, entry in news.items():
        if not _rewrite(name, entry, side, folder, environments):
            (side.path / name).parent.chmod(0o700)
            (side.path / name).replace(folder.path / name)
    for launch in users:  # what there was no room to copy, and has not moved
        for name, entry in (files.read_json(launch.path("saved")) or {}).items():
            path = outputs.saved_folder(launch) / "outputs" / name
            if not stat.S_ISDIR(entry[0]) and not os.path.lexists(path):
                _link(side.path / name, path)
    side.delete()


def _news(source: WorkingFolder, folder: WorkingFolder) -> tuple[Entries, Entries]:
    """What jobs wrote in `source`, less what is newer in `folder`; and the folders that were made for it."""
    news, made = {}, {}
    blocked: tuple[str, ...] = ()  # folders where the other has a file
    for name, entry in files.walk(source.path):
        if name.startswith(blocked):
            continue
        here = FileEntry.at(folder.path / name)
        if here and stat.S_ISDIR(here.mode) != stat.S_ISDIR(entry.mode):
            blocked += (f"{name}/",)
        elif not source.is_written_by_a_job(name, entry) or source.borrowed.get(name) == entry:
            continue
        elif stat.S_ISDIR(entry.mode):
            if not here:
                (folder.path / name).mkdir(parents=True)
                made[name] = entry
        elif not here or not folder.is_written_by_a_job(name, here) or here.modified < entry.modified:
            (folder.path / name).parent.mkdir(parents=True, exist_ok=True)
            news[name] = entry
    return news, made


def _newest(entries: Entries) -> set[str]:
    chosen, total = set[str](), 0
    for name in sorted(entries, key=lambda name: -entries[name].modified):
        if total + entries[name].size <= _MAX_COPIED_BYTES and len(chosen) < _MAX_COPIED_FILES:
            chosen.add(name)
            total += entries[name].size
    return chosen if files.has_room(total) else set()


def _environments(entries: Entries) -> tuple[str, ...]:
    return tuple(name.removesuffix("pyvenv.cfg") for name in entries if name.endswith("/pyvenv.cfg"))


def _rewrite(
    name: str, entry: FileEntry, source: WorkingFolder, folder: WorkingFolder, environments: tuple[str, ...]
) -> bool:
    """Copies a file that names its folder, with the new folder's name. Or it would run the other's code."""
    old, new = (os.fsencode(f"/work/{it.name}") for it in (source, folder))
    pattern = re.compile(re.escape(old) + rb"(?![\w.-])")
    is_link = stat.S_ISLNK(entry.mode)
    inside = next((name[len(top) :] for top in environments if name.startswith(top)), "")
    if not is_link and (not _HOLDS_PATHS.fullmatch(inside) or entry.size > _MAX_SCRIPT_BYTES):
        return False
    path = source.path / name
    content = os.fsencode(os.readlink(path)) if is_link else path.read_bytes()
    if b"\0" in content or not pattern.search(content):
        return False
    content = pattern.sub(lambda _: new, content)
    with files.replacing(folder.path / name) as draft:
        if is_link:
            draft.symlink_to(os.fsdecode(content))
        else:
            draft.write_bytes(content)
        entry.apply_to(draft)
    return True


def _link(source: Path, path: Path) -> bool:
    with suppress(OSError), files.replacing(path) as draft:
        os.link(source, draft, follow_symlinks=False)
        return True
    return False
