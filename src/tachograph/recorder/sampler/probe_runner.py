"""Runs the probes so that one which raises or hangs costs only its own data."""

from __future__ import annotations

import math
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from tachograph.common.log import warn
from tachograph.record.events import Unobserved
from tachograph.record.tables import Tables
from tachograph.recorder.sampler.probes.base import EventQueue, Probe, Unavailable

_PATIENCE_SECONDS = 0.1
_LAST_PATIENCE_SECONDS = 0.7
_STALE_SECONDS = 2
_HUNG_SECONDS = 10  # NVML can take several to start
_LONGEST_RETRY_SECONDS = 60


class _ProbeState:
    def __init__(self, probe: Probe, events: EventQueue) -> None:
        self.probe = probe
        self.tables: Tables = {}
        self.due = 0.0
        self.busy_since: float | None = None
        self.is_last = False
        self._events = events
        self._retry_seconds = 0.0
        self._has_complained = False

    def read(self) -> None:
        self.busy_since = began = self._events.now()
        try:
            self.tables = self.probe.read_last() if self.is_last else self.probe.read()
            self.due, self._retry_seconds = began + self.probe.period, 0
        except Unavailable as reason:
            self.tables, self.due = {}, math.inf
            self.complain(str(reason), aloud=not self.probe.is_often_absent)
        except Exception as error:
            self.tables, self.due = {}, began + self._retry_seconds
            self._retry_seconds = min(2 * self._retry_seconds + 0.1, _LONGEST_RETRY_SECONDS)
            self.complain(str(error) if isinstance(error, OSError) else repr(error))
        finally:
            self.busy_since = None

    def complain(self, reason: str, aloud: bool = True) -> None:
        if not self._has_complained:
            self._has_complained = True
            self._events.add(Unobserved(subject=self.probe.subject, reason=reason, warned=aloud))
            if aloud:
                warn(f"cannot read {self.probe.subject} ({reason}); the job goes on")


class _Worker:
    def __init__(self) -> None:
        self.batch: deque[_ProbeState] = deque()
        self.is_free = True
        self.taken_at = 0.0
        self._go, self._done = threading.Lock(), threading.Lock()
        self._go.acquire()
        threading.Thread(target=self._work, daemon=True).start()

    def take(self, slots: list[_ProbeState], patience: float) -> list[_ProbeState]:
        """Returns the slots that it had not reached in time. It keeps the one that it is stuck in."""
        self.batch, self.is_free, self.taken_at = deque(slots), False, time.monotonic()
        self._done = done = threading.Lock()
        done.acquire()
        self._go.release()
        done.acquire(timeout=patience)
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
    """One thread reads them all in turn, as that is cheapest. Another takes over when it is held up."""

    def __init__(self, probes: list[Probe], events: EventQueue) -> None:
        self._slots = [_ProbeState(probe, events) for probe in probes]
        self._events = events
        self._workers = [_Worker()]

    def read(self, is_last: bool = False) -> Tables:
        if is_last:
            return self._read_last()
        now = self._events.now()
        unreached = self._hand_out(lambda slot: slot.due <= now, _PATIENCE_SECONDS)
        tables: Tables = {}
        for slot in self._slots:
            waited = now - (slot.busy_since or now)
            if waited > _HUNG_SECONDS:
                slot.complain("it does not answer")
            if waited <= _STALE_SECONDS and slot not in unreached:
                tables.update(slot.tables)
        return tables

    def _read_last(self) -> Tables:
        """It holds the evidence of how the job ended, so a probe that is merely slow is waited for."""
        for slot in self._slots:
            slot.is_last = True
        self._await_stragglers()
        unreached = self._hand_out(lambda slot: slot.due < math.inf, _LAST_PATIENCE_SECONDS)
        self._await_stragglers()
        tables: Tables = {}
        for slot in self._slots:
            if slot.busy_since is not None:
                slot.complain("it does not answer")
            elif slot not in unreached:
                tables.update(slot.tables)
        return tables

    def _hand_out(self, is_due: Callable[[_ProbeState], bool], patience: float) -> list[_ProbeState]:
        """Returns the slots for which no thread could be had."""
        pending = [slot for slot in self._slots if slot.busy_since is None and is_due(slot)]
        while pending and (worker := self._free_worker()):
            pending = worker.take(pending, patience)
        return pending

    def _await_stragglers(self) -> None:
        for worker in self._workers:
            while not worker.is_free and time.monotonic() < worker.taken_at + _STALE_SECONDS:
                time.sleep(0.005)

    def _free_worker(self) -> _Worker | None:
        worker = next((worker for worker in self._workers if worker.is_free), None)
        if worker is None and len(self._workers) < len(self._slots):
            with suppress(RuntimeError):  # the job has used up the limit on threads
                worker = _Worker()
                self._workers.append(worker)
        return worker
