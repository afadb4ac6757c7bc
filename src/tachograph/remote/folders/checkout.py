"""Gives a job that is about to start a folder of its own, with the files as they were submitted."""

from __future__ import annotations

import json
import os
import stat
import sys
import time
from collections.abc import Callable
from itertools import count
from pathlib import Path

from tachograph.common.errors import TachoError
from tachograph.remote.folders import files, merging, outputs, ownership, submission, working_folder
from tachograph.remote.folders.submission import SentFiles, Submission
from tachograph.remote.folders.working_folder import SentFile, WorkingFolder
from tachograph.remote.launch import Launch
from tachograph.targets.protocol import transfer
from tachograph.targets.protocol.transfer import FileEntry

# A queued job gets its GPUs a moment before the last one's recorder and `--on-exit` have ended.
_CONCLUSION_SECONDS, _POLL_SECONDS = 15, 0.02


def main() -> None:
    """The command of `Options.checkout`. Its argument is the launch's name."""
    notes: list[str] = []
    try:
        folder = check_out(Launch.named(sys.argv[1]), notes.append)
    except (TachoError, OSError) as error:
        sys.exit(str(error))
    print(json.dumps({"folder": str(folder), "notes": notes}))


def check_out(launch: Launch, tell: Callable[[str], None]) -> Path:
    name = launch.origin().folder or ""
    sent, named = SentFiles(name), files.read_json(launch.path("start"))["outputs"]
    if not sent.list_of(launch).exists():
        raise TachoError("the files that were sent for this run are gone: run it again with a new id")
    submitted = submission.read(sent.list_of(launch))
    with files.locked(name):
        lasting = WorkingFolder(name)
        lasting.outputs = sorted({*lasting.outputs, *named})
        folders = [lasting, *working_folder.side_folders(name)]
        folder = next(
            (it for it in folders if _has_another_part(it, launch, submitted, lasting.outputs)), None
        )
        if folder is None:
            folder, last_users = _take(folders, named, tell)
            replaced = outputs.saved_folder(last_users[-1]) / "replaced" if last_users else None
            try:
                _place(folder, submitted, sent, lasting.outputs, replaced, tell)
            except BaseException:
                folder.save()  # or the files that it has placed would pass for a job's
                raise
        folder.set_users([*folder.users(), launch])
        outputs.note_start(launch, named, folder)
        for changed in {folder, lasting}:
            changed.save()
    sent.release(launch)
    return folder.path


def _has_another_part(folder: WorkingFolder, launch: Launch, submitted: Submission, named: list[str]) -> bool:
    """Whether another machine's part of this run has the same files there. Ranks share their checkpoints."""
    return any(user.run == launch.run for user in folder.users()) and all(
        name in folder.sent and folder.sent[name].content == it.content
        for name, it in submitted.items()
        if not transfer.is_under(name, named)
    )


def _take(
    folders: list[WorkingFolder], named: list[str], tell: Callable[[str], None]
) -> tuple[WorkingFolder, list[Launch]]:
    """The first free folder, with what earlier jobs have written anywhere, and those who had it."""
    lasting, deadline = folders[0], time.monotonic() + _CONCLUSION_SECONDS
    free = [folder for folder in folders if is_free(folder, deadline)]
    if not free:
        names = (f"{lasting.name}.{number}" for number in count(2))
        free = [WorkingFolder(next(name for name in names if not working_folder.path_of(name).exists()))]
    folder, last_users = free[0], free[0].users()
    folder.path.mkdir(parents=True, exist_ok=True)
    for each in {lasting, *free}:
        ownership.reclaim(each.path, each.users())
    outputs.save(folder, tell)
    for side in free[1:]:
        merging.absorb(folder, side, tell)
    if folder is not lasting:
        tell(f"another run is using {lasting.name} there, so this one has a folder of its own")
        merging.borrow(folder, lasting, named, tell)
    return folder, last_users


def is_free(folder: WorkingFolder, deadline: float = 0) -> bool:
    users = folder.users()
    try:
        if any(user.is_active() for user in users):
            return False
        while any(user.is_concluding() for user in users):
            if time.monotonic() > deadline:
                return False
            time.sleep(_POLL_SECONDS)
    except (TachoError, OSError):  # a damaged record does not show that its job has ended
        return False
    return True


def _place(
    folder: WorkingFolder,
    submitted: Submission,
    sent: SentFiles,
    named: list[str],
    replaced: Path | None,
    tell: Callable[[str], None],
) -> None:
    """Makes the user's files as they were submitted, but for outputs that a job has written since."""
    kinds = {name: stat.S_IFMT(it.entry.mode) for name, it in submitted.items()}
    folder.withdraw(
        {name for name, it in folder.sent.items() if kinds.get(name) != stat.S_IFMT(it.entry.mode)}
    )
    newer, moved = [], []
    for name, (entry, content) in sorted(submitted.items()):
        path, last = folder.path / name, folder.sent.get(name)
        here = FileEntry.at(path)
        if content is None or folder.has_result(name, entry, named):
            if here and here.modified > entry.modified:
                newer.append(name)
            continue
        if here and last and (here, here.mode, content) == (last.entry, entry.mode, last.content):
            continue
        if here and stat.S_ISDIR(here.mode) != stat.S_ISDIR(entry.mode):
            tell(f"{name} there was in the way, and is now {_move_aside(path).relative_to(folder.path)}")
        elif here and _is_only_here(folder, name, here, SentFile(entry, content)):
            _move_aside(path, replaced and replaced / name)
            moved.append(name)
        _write(path, SentFile(entry, content), sent)
        folder.drop_bytecode(name)
        folder.sent[name] = SentFile(FileEntry.of(path.lstat()), content)
    if newer:
        tell(f"these outputs of an earlier job are newer than yours, and are kept: {files.listed(newer)}")
    if moved:
        tell(
            f"an earlier job changed {files.listed(moved)}, and this one gets yours. That job's is now "
            f"{f'in {replaced}' if replaced else 'beside it'}: to go on from it, list it in `outputs`"
        )


def _is_only_here(folder: WorkingFolder, name: str, here: FileEntry, file: SentFile) -> bool:
    """Whether a job's work would be lost if the user's file took the place of this one."""
    path = folder.path / name
    if not folder.is_written_by_a_job(name, here) or folder.borrowed.get(name) == here:
        return False
    if not stat.S_ISREG(here.mode) or files.BYTECODE in path.parts:
        return False
    is_alike = here.size == file.entry.size and os.access(path, os.R_OK)
    return not is_alike or transfer.checksum(path) != file.content


def _move_aside(path: Path, to: Path | None = None) -> Path:
    to = to or path.with_name(f"{path.name}.{os.urandom(3).hex()}")
    to.parent.mkdir(parents=True, exist_ok=True)
    return path.replace(to)


def _write(path: Path, file: SentFile, sent: SentFiles) -> None:
    if stat.S_ISDIR(file.entry.mode):
        path.mkdir(parents=True, exist_ok=True)
    elif stat.S_ISLNK(file.entry.mode):
        with files.replacing(path) as draft:
            draft.symlink_to(file.content or "")
            file.entry.apply_to(draft)
    else:
        files.copy(sent.objects / (file.content or ""), path, file.entry)
