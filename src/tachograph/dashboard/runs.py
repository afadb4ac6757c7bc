"""The runs that the server shows, and what it remembers of them between requests."""

from __future__ import annotations

import threading
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

from tachograph.common.errors import TachoError
from tachograph.dashboard.overview import RunRow, overview
from tachograph.record import store
from tachograph.record.events import OutOfReach
from tachograph.record.run import Recording, StoredRun
from tachograph.targets.runs import recordings_of, unfinished

Answer = TypeVar("Answer")

_FRESH_SECONDS = 1.5
_LONGEST_REST_SECONDS = 20
_REST_PER_WORK = 10  # the server may share its cores with the job


class UnknownRun(TachoError):
    pass


@dataclass(frozen=True)
class RunList:
    runs: list[RunRow]  # newest first
    skipped: list[str]  # why each unreadable one is left out


class _RunCache(NamedTuple):
    state: object
    good_until: float
    answer: Any


class Runs:
    def __init__(self, chosen: StoredRun | None = None) -> None:
        """`chosen` is shown even if its folder is outside the store."""
        self._chosen = [chosen] if chosen else []
        self._locks: defaultdict[object, threading.Lock] = defaultdict(threading.Lock)
        self._pulled_at: dict[str, float] = {}
        self._memories: dict[object, _RunCache] = {}
        self._news: dict[str, RunRow] = {}  # of runs that were still on a target
        self._following: dict[str, threading.Thread] = {}  # by target

    def all(self, on_unreadable: Callable[[Exception], None] = lambda error: None) -> list[StoredRun]:
        chosen = [run for run in self._chosen if run.folder.is_dir()]
        return list({run.id: run for run in store.all_runs(on_unreadable) + chosen}.values())

    def find(self, reference: str) -> StoredRun:
        """By id or name. A request never names a folder."""
        runs = self.all()
        matching = [run for run in runs if run.id == reference] or [it for it in runs if it.name == reference]
        if not matching:
            raise UnknownRun(f"no run has the id or name {reference!r}: it may have been removed")
        return matching[-1]

    def recordings(self, run: StoredRun) -> list[Recording]:
        """A page asks several things at once, and one pull from a remote target serves them all."""
        with self._locks[run.id]:
            is_stale = time.monotonic() - self._pulled_at.get(run.id, -_FRESH_SECONDS) >= _FRESH_SECONDS
            recordings = recordings_of(run, refresh=is_stale)
            # Only a pull tells that a target is out of reach, and for a while it then tells so at once.
            if is_stale and not any(recording.first(OutOfReach) for recording in recordings):
                self._pulled_at[run.id] = time.monotonic()
            return recordings

    def listed(self) -> RunList:
        """It waits for no target: their news is in the next answer."""
        rows = []
        problems: list[Exception] = []
        away: defaultdict[str, list[StoredRun]] = defaultdict(list)
        for run in self.all(problems.append):
            try:
                news = None
                if unfinished(run):
                    away[run.target].append(run)
                    news = self._news.get(run.id)
                rows.append(news or self._row(run, recordings_of(run, refresh=False)))
            except (TachoError, OSError) as error:
                problems.append(error)
        with self._locks["following"]:
            for target, runs in away.items():
                if target not in self._following or not self._following[target].is_alive():
                    self._following[target] = threading.Thread(target=self._follow, args=[runs], daemon=True)
                    self._following[target].start()
        return RunList(sorted(rows, key=lambda row: -row.started_at), list(map(str, problems)))

    def _row(self, run: StoredRun, recordings: list[Recording]) -> RunRow:
        return self.remembered(overview, run, recordings).run

    def _follow(self, runs: list[StoredRun]) -> None:
        began = time.monotonic()
        for run in runs:
            try:
                self._news[run.id] = self._row(run, self.recordings(run))
            except (TachoError, OSError):
                self._news.pop(run.id, None)
                with suppress(TachoError, OSError):  # the list names what cannot be read
                    self._news[run.id] = replace(self._row(run, run.recordings()), out_of_reach=True)
        time.sleep(min(_LONGEST_REST_SECONDS, _REST_PER_WORK * (time.monotonic() - began)))

    def remembered(
        self,
        work: Callable[[StoredRun, list[Recording]], Answer],
        run: StoredRun,
        recordings: list[Recording],
    ) -> Answer:
        """Worked out once for a run that has ended, and for a live one in a tenth of the time at most."""
        running = [recording.is_running for recording in recordings]
        is_live = any(running) or not recordings
        silent = [recording.first(OutOfReach) for recording in recordings]
        state = (running, silent) if is_live else [_sizes(recording) for recording in recordings]
        with self._locks[work, run.id]:
            memory, now = self._memories.get((work, run.id)), time.monotonic()
            if memory is None or memory.state != state or (is_live and now > memory.good_until):
                answer = work(run, recordings)
                rest = max(_FRESH_SECONDS, _REST_PER_WORK * (time.monotonic() - now))
                memory = self._memories[work, run.id] = _RunCache(state, now + rest, answer)
            return memory.answer  # type: ignore[no-any-return]


def _sizes(recording: Recording) -> dict[str, int]:
    return {file.name: file.stat().st_size for file in recording.folder.iterdir() if file.exists()}
