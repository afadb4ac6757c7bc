"""`tacho logs`."""

from __future__ import annotations

import heapq
import sys
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from pathlib import Path

from tachograph.cli.arguments import add_run
from tachograph.errors import TachoError
from tachograph.record import store
from tachograph.record.output import Chunk
from tachograph.record.run import Recording
from tachograph.units import format_size

_POLL_SECONDS = 0.2


def add_arguments(parser: ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("-f", "--follow", action="store_true", help="go on until the job ends")


def execute(arguments: Namespace) -> None:
    run = store.find(arguments.run)
    cursors: dict[Path, _Cursor] = {}
    while True:
        recordings = run.recordings()
        if recordings and all(recording.about["watching"] for recording in recordings):
            raise TachoError(f"{run.name} has no output: `tacho watch` leaves a process's output where it is")
        goes_on = arguments.follow and any(recording.is_running for recording in recordings)
        for recording in recordings:
            if recording.folder not in cursors:
                cursors[recording.folder] = _Cursor(recording)
        news = (cursor.news() for cursor in cursors.values())
        for _, missing, chunk in heapq.merge(*news, key=lambda item: item[0]):
            if missing:
                print(
                    f"\ntacho: {format_size(missing)} of output was not kept here",
                    file=sys.stderr,
                    flush=True,
                )
            stream = sys.stdout if chunk.stream == 1 else sys.stderr
            stream.buffer.write(chunk.data)
            stream.buffer.flush()
        if not goes_on:
            return
        time.sleep(_POLL_SECONDS)


class _Cursor:
    def __init__(self, recording: Recording) -> None:
        self._reader = recording.output()
        self._started_at = recording.started_at
        self._offset = 0

    def news(self) -> Iterator[tuple[float, int, Chunk]]:
        """Each new chunk, with its time and the number of bytes missing before it."""
        for chunk in self._reader.read():
            missing, self._offset = chunk.offset - self._offset, chunk.offset + len(chunk.data)
            yield self._started_at + chunk.time, missing, chunk
