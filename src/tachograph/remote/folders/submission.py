"""The files of a launch as they were sent, kept where no job can change them until its own starts.

`sent/FOLDER/objects` has each content once, by checksum. `waiting` has a list for each launch that has not
started, and `latest.json` is the last such list, with which the next launch is compared.
"""

from __future__ import annotations

import os
import stat
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from tachograph.common.units import DAY
from tachograph.record.home import own_folder
from tachograph.remote.folders import files
from tachograph.remote.folders.working_folder import SentFile, WorkingFolder, paths_seen
from tachograph.remote.launch import Launch
from tachograph.targets.protocol import transfer
from tachograph.targets.protocol.transfer import FileEntry
from tachograph.targets.protocol.wire import WireMessage

_UPLOAD_SECONDS = DAY  # after so long, files that were sent with no launch to follow are given up

Submission = dict[str, SentFile]


class SentFiles:
    """What has been sent from one of the user's folders."""

    def __init__(self, folder: str) -> None:
        self.path = Path(own_folder(), "sent", folder)
        self.objects, self.latest = self.path / "objects", self.path / "latest.json"
        self.lock = f"{folder}.sent"

    def list_of(self, launch: Launch) -> Path:
        return self.path / "waiting" / f"{launch.name}.json"

    def waiting(self) -> list[Path]:
        """The lists of the launches that may still start."""
        return [
            path
            for path in self.path.glob("waiting/*.json")
            if (launch := Launch.named(path.stem)).is_active()
            or (not launch.path("log").exists() and time.time() - path.stat().st_mtime < _UPLOAD_SECONDS)
        ]

    def save(self, launch: Launch, submission: Submission) -> None:
        for path in (self.list_of(launch), self.latest):
            files.write_json(path, submission)

    def release(self, launch: Launch) -> None:
        with files.locked(self.lock):
            self.list_of(launch).unlink(missing_ok=True)

    def delete_unneeded(self) -> None:
        with files.locked(self.lock):
            lists = [*self.waiting(), self.latest]
            needed = {it.content for path in lists for it in read(path).values()}
            unneeded = [path for path in self.objects.glob("*") if path.name not in needed]
            for path in {*unneeded, *self.path.glob("waiting/*.json")}.difference(lists):
                path.unlink()


def read(path: Path) -> Submission:
    return {name: SentFile(FileEntry(*it[0]), it[1]) for name, it in (files.read_json(path) or {}).items()}


def compare(
    launch: Launch, folder: str, entries: dict[str, list[int]], outputs: list[str]
) -> Iterator[WireMessage]:
    """Tells which of the user's files may have changed, each with a checksum that would show it has not."""
    differing: dict[str, str | None] = {}
    if not launch.path("log").exists():  # or else it is a repeat, which must not change a queued run's files
        sent, lasting, submission = SentFiles(folder), WorkingFolder(folder), {}
        with files.locked(sent.lock):
            sent.objects.mkdir(parents=True, exist_ok=True)
            latest, stored = read(sent.latest), set(os.listdir(sent.objects))
            for name, entry in ((name, FileEntry(*entry)) for name, entry in entries.items()):
                last = latest.get(name)
                if last and (
                    last.content not in stored if stat.S_ISREG(last.entry.mode) else not last.content
                ):
                    last = None
                if stat.S_ISDIR(entry.mode):
                    submission[name] = SentFile(entry, "")
                elif last and last.entry == entry:
                    submission[name] = last
                elif lasting.has_result(name, entry, [*outputs, *lasting.outputs]):
                    submission[name] = SentFile(entry, None)  # as after a fetch, so it need not come back
                elif last and stat.S_ISREG(entry.mode) and last.entry[:2] == entry[:2]:
                    submission[name], differing[name] = last, last.content  # until `store` says which
                else:
                    differing[name] = None
            sent.save(launch, submission)
    yield WireMessage({"differing": differing, "seen_as": paths_seen(folder)})


def store(
    launch: Launch, folder: str, same: dict[str, tuple[list[int], str]], upload: Iterator[WireMessage]
) -> Iterator[WireMessage]:
    """Receives the changed files. `same` has those whose checksums matched."""
    sent = SentFiles(folder)
    news = {name: SentFile(FileEntry(*entry), checksum) for name, (entry, checksum) in same.items()}
    arrived = {}
    with tempfile.TemporaryDirectory(dir=sent.path) as drafts:
        try:
            for name in transfer.receive(Path(drafts), upload):
                path = Path(drafts, name)
                entry = FileEntry.of(path.lstat())
                if stat.S_ISREG(entry.mode):
                    path.chmod(0o400)
                    checksum = transfer.checksum(path)
                    news[name], arrived[checksum] = SentFile(entry, checksum), path
                else:
                    news[name] = SentFile(entry, os.readlink(path) if stat.S_ISLNK(entry.mode) else "")
        finally:  # so that an upload that was cut off goes on from there
            with files.locked(sent.lock):
                for checksum, path in arrived.items():
                    path.replace(sent.objects / checksum)
                sent.save(launch, read(sent.list_of(launch)) | news)
    yield from ()
