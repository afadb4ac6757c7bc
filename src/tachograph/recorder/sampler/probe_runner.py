"""Runs the probes so that one which raises or hangs costs only its own data."""

from __future__ import annotations

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress

from tachograph.common.log import warn
from tachograph.common.retry import backoff
from tachograph.record.events import Unobserved
from tachograph.record.tables import Tables
from tachograph.recorder.sampler.probes.base import EventQueue, Probe, Unavailable

_TIMEOUT_SECONDS = 0.1  # after which another thread takes over the remaining probes
_LAST_TIMEOUT_SECONDS = 0.7
_STALE_SECONDS = 2  # after which a busy probe's earlier rows are left out
_HUNG_SECONDS = 10  # NVML can take several to start
_MIN_RETRY_SECONDS, _MAX_RETRY_SECONDS = 0.1, 60
_POLL_SECONDS = 0.005


class _ProbeState:
    """A probe, its latest rows, and when to read it next."""

    def __init__(self, probe: Probe, events: EventQueue) -> None:
        self.probe = probe
        self.tables: Tables = {}
        self.due = 0.0
        self.busy_since: float | None = None
        self.is_last = False
        self._events = events
        self._pauses: Iterator[float] | None = None  # before each new try, while it keeps failing
        self._has_reported = False

    def read(self) -> None:
        self.busy_since = began = self._events.now()
        try:
            self.tables = self.probe.read_last() if self.is_last else self.probe.read()
            self.due, self._pauses = began + self.probe.period, None
        except Unavailable as reason:
            self.tables, self.due = {}, math.inf
            self.report_failure(str(reason), should_warn=not self.probe.is_often_absent)
        except Exception as error:
            self.tables, self.due = {}, began + (next(self._pauses) if self._pauses else 0)
            self._pauses = self._pauses or backoff(_MIN_RETRY_SECONDS, _MAX_RETRY_SECONDS)
            self.report_failure(str(error) if isinstance(error, OSError) else repr(error))
        finally:
            self.busy_since = None

    def report_failure(self, reason: str, should_warn: bool = True) -> None:
        if not self._has_reported:
            self._has_reported = True
            self._events.add(Unobserved(subject=self.probe.subject, reason=reason, warned=should_warn))
            if should_warn:
                warn(f"cannot read {self.probe.subject} ({reason}); the job goes on")


class _Worker:
    """A thread that reads a batch of probes in turn."""

    def __init__(self) -> None:
        self.batch: deque[_ProbeState] = deque()
        self.is_free = True
        self.taken_at = 0.0
        self._go, self._done = threading.Lock(), threading.Lock()
        self._go.acquire()
        threading.Thread(target=self._work, daemon=True).start()

    def take(self, states: list[_ProbeState], timeout: float) -> list[_ProbeState]:
        """Reads the probes, and returns those not reached in time. It keeps the one that it is stuck in."""
        self.batch, self.is_free, self.taken_at = deque(states), False, time.monotonic()
        self._done = done = threading.Lock()
        done.acquire()
        self._go.release()
        done.acquire(timeout=timeout)
        unreached = []
        with suppress(IndexError):
            while True:
                unreached.append(self.batch.pop())
        return unreached[::-1]

    def _work(self) -> None:
        while self._go.acquire():
            done = self._done
            with suppress(IndexError):
                while True:
                    self.batch.popleft().read()
            self.is_free = True
            done.release()


class ProbeRunner:
    """Reads the probes that are due.

    One thread reads them all in turn, as that is cheapest. Another takes over when it is held up.
    """

    def __init__(self, probes: list[Probe], events: EventQueue) -> None:
        self._states = [_ProbeState(probe, events) for probe in probes]
        self._events = events
        self._workers = [_Worker()]

    def read(self, is_last: bool = False) -> Tables:
        if is_last:
            return self._read_last()
        now = self._events.now()
        unreached = self._dispatch(lambda state: state.due <= now, _TIMEOUT_SECONDS)
        tables: Tables = {}
        for state in self._states:
            waited = now - (state.busy_since or now)
            if waited > _HUNG_SECONDS:
                state.report_failure("it does not answer")
            if waited <= _STALE_SECONDS and state not in unreached:
                tables.update(state.tables)
        return tables

    def _read_last(self) -> Tables:
        """The final sample. It shows how the job ended, so a probe that is merely slow is waited for."""
        for state in self._states:
            state.is_last = True
        self._await_busy_workers()
        unreached = self._dispatch(lambda state: state.due < math.inf, _LAST_TIMEOUT_SECONDS)
        self._await_busy_workers()
        tables: Tables = {}
        for state in self._states:
            if state.busy_since is not None:
                state.report_failure("it does not answer")
            elif state not in unreached:
                tables.update(state.tables)
        return tables

    def _dispatch(self, is_due: Callable[[_ProbeState], bool], timeout: float) -> list[_ProbeState]:
        """Gives the due probes to threads, and returns those for which no thread could be had."""
        pending = [state for state in self._states if state.busy_since is None and is_due(state)]
        while pending and (worker := self._free_worker()):
            pending = worker.take(pending, timeout)
        return pending

    def _await_busy_workers(self) -> None:
        for worker in self._workers:
            while not worker.is_free and time.monotonic() < worker.taken_at + _STALE_SECONDS:
                time.sleep(_POLL_SECONDS)

    def _free_worker(self) -> _Worker | None:
        worker = next((worker for worker in self._workers if worker.is_free), None)
        if worker is None and len(self._workers) < len(self._states):
            with suppress(RuntimeError):  # the job has used up the limit on threads
                worker = _Worker()
                self._workers.append(worker)
        return worker
