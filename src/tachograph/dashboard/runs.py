"""The runs that the server shows, and what it caches of them between requests."""

from __future__ import annotations

import threading
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple, TypeVar

from tachograph.common.errors import TachoError
from tachograph.dashboard.overview import RunRow, overview
from tachograph.dashboard.row_cache import Row, RowCache
from tachograph.record import store
from tachograph.record.events import OutOfReach
from tachograph.record.run import Recording, StoredRun
from tachograph.targets.runs import recordings_of, unfinished

Result = TypeVar("Result")

_FRESH_SECONDS = 1.5  # just under the time between the page's requests
_MAX_PAUSE_SECONDS = 20  # between polls of a target
_PAUSE_PER_WORK = 10  # seconds for each second of work, since the server may share its cores with the job


class UnknownRun(TachoError):
    """No run has the id or name in a request."""


@dataclass(frozen=True)
class RunList:
    """The dashboard's list of runs."""

    runs: list[Row]  # newest first
    skipped: list[str]  # why each unreadable one is left out


class _CacheEntry(NamedTuple):
    state: object  # of the record, when the result was computed
    expires_at: float
    result: Any


class Runs:
    """The store's runs, and `chosen` even if its folder is outside the store. Threads may share it."""

    def __init__(self, chosen: StoredRun | None = None) -> None:
        self._chosen = [chosen] if chosen else []
        self._locks: defaultdict[object, threading.Lock] = defaultdict(threading.Lock)
        self._pulled_at: dict[str, float] = {}
        self._cache: dict[object, _CacheEntry] = {}
        self._rows = RowCache()
        self._remote_rows: dict[str, RunRow] = {}  # of runs that were still on a target
        self._pollers: dict[str, threading.Thread] = {}  # by target

    def all(self) -> list[StoredRun]:
        return list({run.id: run for run in store.all_runs() + self._chosen_now()}.values())

    def _chosen_now(self) -> list[StoredRun]:
        return [run for run in self._chosen if run.folder.is_dir()]

    def find(self, reference: str) -> StoredRun:
        """The run with this id, or else the latest with this name. A request never names a folder."""
        if run := next((it for it in self._chosen_now() if it.id == reference), None) or store.with_id(
            reference
        ):
            return run
        runs = self.all()
        matching = [run for run in runs if run.id == reference] or [it for it in runs if it.name == reference]
        if not matching:
            raise UnknownRun(f"no run has the id or name {reference!r}: it may have been removed")
        return matching[-1]

    def recordings(self, run: StoredRun) -> list[Recording]:
        """The run's recordings. A page makes several requests at once, and one pull serves them all."""
        with self._locks[run.id]:
            is_stale = time.monotonic() - self._pulled_at.get(run.id, -_FRESH_SECONDS) >= _FRESH_SECONDS
            recordings = recordings_of(run, refresh=is_stale)
            # Only a pull tells that a target is out of reach, and for a while it then tells so at once.
            if is_stale and not any(recording.first(OutOfReach) for recording in recordings):
                self._pulled_at[run.id] = time.monotonic()
            return recordings

    def listed(self) -> RunList:
        """Every run's row. Targets are polled in the background, so their news is in the next call's rows."""
        problems: list[Exception] = []
        by_target: defaultdict[str, list[StoredRun]] = defaultdict(list)

        def judge(run: StoredRun) -> RunRow:
            if unfinished(run):
                by_target[run.target].append(run)
                if row := self._remote_rows.get(run.id):
                    return row
            return self._row(run, recordings_of(run, refresh=False))

        with self._locks["rows"]:
            rows = self._rows.rows(judge, problems.append)
        for run in self._chosen_now():
            if all(row["id"] != run.id for row in rows):
                try:
                    rows = sorted([*rows, asdict(judge(run))], key=lambda row: -row["started_at"])
                except (TachoError, OSError) as error:
                    problems.append(error)
        with self._locks["pollers"]:
            for target, runs in by_target.items():
                if target not in self._pollers or not self._pollers[target].is_alive():
                    self._pollers[target] = threading.Thread(target=self._poll, args=[runs], daemon=True)
                    self._pollers[target].start()
        return RunList(rows, list(map(str, problems)))

    def _row(self, run: StoredRun, recordings: list[Recording]) -> RunRow:
        return self.cached(overview, run, recordings).run

    def _poll(self, runs: list[StoredRun]) -> None:
        """Updates the rows of one target's runs, and then pauses, which delays the next poll."""
        began = time.monotonic()
        for run in runs:
            try:
                self._remote_rows[run.id] = self._row(run, self.recordings(run))
            except (TachoError, OSError):
                self._remote_rows.pop(run.id, None)
                with suppress(TachoError, OSError):  # the list names what cannot be read
                    self._remote_rows[run.id] = replace(self._row(run, run.recordings()), out_of_reach=True)
        time.sleep(min(_MAX_PAUSE_SECONDS, _PAUSE_PER_WORK * (time.monotonic() - began)))

    def cached(
        self,
        compute: Callable[[StoredRun, list[Recording]], Result],
        run: StoredRun,
        recordings: list[Recording],
    ) -> Result:
        """The result of `compute`, cached until the record changes.

        For a live run it is computed again as it ages, but in no more than a tenth of the time.
        """
        running = [recording.is_running for recording in recordings]
        is_live = any(running) or not recordings
        unreachable = [recording.first(OutOfReach) for recording in recordings]
        state = (running, unreachable) if is_live else [_sizes(recording) for recording in recordings]
        with self._locks[compute, run.id]:
            entry, now = self._cache.get((compute, run.id)), time.monotonic()
            if entry is None or entry.state != state or (is_live and now > entry.expires_at):
                result = compute(run, recordings)
                lifetime = max(_FRESH_SECONDS, _PAUSE_PER_WORK * (time.monotonic() - now))
                entry = self._cache[compute, run.id] = _CacheEntry(state, now + lifetime, result)
            return entry.result  # type: ignore[no-any-return]


def _sizes(recording: Recording) -> dict[str, int]:
    return {file.name: file.stat().st_size for file in recording.folder.iterdir() if file.exists()}
