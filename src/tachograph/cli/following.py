"""Prints a run's output from its record, as it arrives from wherever the job runs."""

from __future__ import annotations

import heapq
import signal
import sys
import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from tachograph.cli.terminal import printable
from tachograph.common.errors import TachoError, exit_code_for
from tachograph.common.log import warn
from tachograph.common.retry import backoff
from tachograph.common.units import format_size
from tachograph.record.events import GpuGranted, GpuQueued, JobStarted, Warned
from tachograph.record.output import Chunk
from tachograph.record.placement import Placement
from tachograph.record.run import Recording, StoredRun
from tachograph.record.tail import Tail
from tachograph.targets import runs
from tachograph.targets.base import Unreachable

_POLL_SECONDS = 0.2
_FIRST_RETRY_SECONDS, _MAX_RETRY_SECONDS = 0.2, 30
_SIGNAL_POLL_SECONDS = 0.05
_DETACHINGS, _WARNINGS = (GpuQueued, JobStarted), (Warned, GpuGranted)


class Follower:
    """Prints a run's output. No byte comes twice, since all are read from the copy, not a connection."""

    def __init__(self, run: StoredRun, only: list[Placement] | None = None) -> None:
        """A `tacho run` follows `only` its own part of a run that several have launched."""
        self._run, self._only = run, only
        self._placements = only or runs.unfinished(run)
        self._cursors: dict[Path, _Cursor] = {}
        self._retry_pauses: Iterator[float] | None = None  # while a target is out of reach

    def print_news(self) -> None:
        self._find_recordings()
        tasks = [cursor for cursor in self._cursors.values() if not cursor.is_launcher]
        news = (cursor.news() for cursor in tasks or self._cursors.values())  # srun only repeats its tasks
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

    def follow(self, signals: deque[int] | None = None) -> None:
        """Prints until the job has ended. An attached `tacho run` gives the `signals` to pass on."""
        warned = set()
        while True:
            self._pull(signals)
            self._find_recordings()
            recordings = [cursor.tail.now() for cursor in self._cursors.values()]
            is_pulling = any(not placement.is_complete for placement in self._placements)
            goes_on = is_pulling or any(recording.is_running for recording in recordings)
            self.print_news()
            for warning in _live_warnings(recordings) if signals is not None else ():
                if warning not in warned:
                    warned.add(warning)
                    warn(printable(warning))
            if not goes_on:
                return
            if not is_pulling:
                time.sleep(_POLL_SECONDS)

    def _find_recordings(self) -> None:
        for recording in self._run.recordings(of=self._only):
            if recording.folder not in self._cursors:
                self._cursors[recording.folder] = _Cursor(recording)

    def _pull(self, signals: deque[int] | None) -> None:
        unfinished = [placement for placement in self._placements if not placement.is_complete]
        try:
            while signals:
                runs.signal_run(self._run, signals[0], self._only)
                signals.popleft()
            for placement in unfinished:
                runs.pull(placement, _POLL_SECONDS / len(unfinished))
        except Unreachable as error:
            self._wait_to_retry(error, signals)
        except TachoError as error:
            if not signals:
                raise
            warn(f"{signal.Signals(signals.popleft()).name} did not reach the job: {error}")
        else:
            if self._retry_pauses:
                warn("in touch again")
            self._retry_pauses = None

    def _wait_to_retry(self, error: Unreachable, signals: deque[int] | None) -> None:
        if not self._retry_pauses:
            warn(f"{error}. The job does not depend on this connection; trying again")
            self._retry_pauses = backoff(_FIRST_RETRY_SECONDS, _MAX_RETRY_SECONDS)
        deadline = time.monotonic() + next(self._retry_pauses)
        while time.monotonic() < deadline:
            for number in {signal.SIGINT, signal.SIGTERM}.intersection(signals or ()):
                warn(f"the job could not be told: it may run on. See `tacho stop {self._run.id}`.")
                sys.exit(exit_code_for(number))
            time.sleep(_SIGNAL_POLL_SECONDS)


def _live_warnings(recordings: list[Recording]) -> Iterator[str]:
    """The warnings that the recorder would have printed, had it not been detached."""
    for recording in recordings:
        detached = recording.first(GpuQueued) or recording.first(JobStarted)
        for event in recording.events[recording.events.index(detached) + 1 :] if detached else ():
            if isinstance(event, _WARNINGS):
                yield event.text


class _Cursor:
    def __init__(self, recording: Recording) -> None:
        self.tail = Tail(recording, *_DETACHINGS, *_WARNINGS)
        self.is_launcher = recording.is_launcher
        self._reader = recording.output()
        self._started_at = recording.started_at
        self._offset = 0

    def news(self) -> Iterator[tuple[float, int, Chunk]]:
        """Each new chunk, with its time and the number of bytes missing before it."""
        for chunk in self._reader.read():
            missing, self._offset = chunk.offset - self._offset, chunk.offset + len(chunk.data)
            yield self._started_at + chunk.time, missing, chunk
