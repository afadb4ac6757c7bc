"""Has the reader sample for a second, and writes what it found."""

from __future__ import annotations

import os
import threading
import time
from collections import deque
from typing import NamedTuple

from tachograph.common.token_bucket import TokenBucket
from tachograph.record.events import STACKS_SUBJECT, Unobserved
from tachograph.record.frames import OMITTED, Frame, shortened
from tachograph.record.slice_file import Row
from tachograph.record.stack_writer import StackWriter
from tachograph.record.stacks import ENDED, SLEPT, STATES, STILL_ASLEEP, Wait
from tachograph.recorder.sampler.probes.base import EventQueue
from tachograph.recorder.sampler.probes.processes import ProcessesProbe
from tachograph.recorder.sampler.stacks.followed import FollowedThreads
from tachograph.recorder.sampler.stacks.stillness import StackTraits, Stillness
from tachograph.recorder.shared import SharedState
from tachograph.stacks.library import WAITS, FrameDefined, Reader
from tachograph.stacks.waits import WaitDetails
from tachograph.system import linux
from tachograph.system.source import Sources

_TICK_MS, _MAX_TICK_MS, _BATCH_MS = 100, 3000, 1000
_FIRST_BATCH_MS, _FIRST_BATCHES_SECONDS = 250, 5  # so that a job's first processes are soon found
_CORE_SHARE, _BURST_SECONDS = 0.01, 0.5
_MAX_DEFINED = 4096  # frames, and stacks
_LONG_WAIT_MS = 1000  # after which a wait is looked into, and again each time that it has doubled
_LOOKS_PER_SECOND, _MAX_LOOKS = 2, 500  # into waits
_READS_PER_SECOND, _MAX_READS = 10, 3000  # of threads' accounts with the scheduler
_LAST_WRITE_SECONDS = 1
_SLEPT = STATES.index(SLEPT)
_NO_STACK = StackTraits.of(0, ())


class _Sleep(NamedTuple):
    wait: Wait
    number: int  # in the record
    since_ms: int
    next_look_ms: int


class StackLoop:
    """A thread that spends nearly all of its time asleep in the reader, without the GIL."""

    def __init__(
        self, folder: str, processes: ProcessesProbe, events: EventQueue, shared: SharedState
    ) -> None:
        self.stillness = Stillness()
        self.error: Exception | None = None
        self._processes, self._events, self._shared = processes, events, shared
        self._reader = Reader()
        self._writer = StackWriter(folder)
        self._followed = FollowedThreads(self._reader, self._writer.names, self._report)
        self._sources = Sources(time.time() - shared.now())
        self._details = WaitDetails(lambda: processes.members)
        self._origin_ms = round(shared.origin * 1000)
        self._frames: dict[int, Frame] = {}
        self._stacks: dict[int, StackTraits] = {}
        self._last_stacks: dict[int, StackTraits] = {}  # by thread
        self._sleeps: dict[int, _Sleep] = {}
        self._unread: deque[int] = deque()  # processes whose accounts are to be read next
        self._cpu_then: dict[int, int] = {}
        self._cpu = TokenBucket(_CORE_SHARE, _BURST_SECONDS)
        self._looks = TokenBucket(_LOOKS_PER_SECOND, _MAX_LOOKS)
        self._reads = TokenBucket(_READS_PER_SECOND, _MAX_READS)
        self._has_reported = self._should_end = False
        self._stop = linux.eventfd()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def end(self) -> None:
        self._should_end = True
        os.write(self._stop, (1).to_bytes(8, "little"))
        self._thread.join(_LAST_WRITE_SECONDS)

    def _run(self) -> None:
        try:
            self._sample_until_ended()
        except Exception as error:
            self.error = error

    def _sample_until_ended(self) -> None:
        start, tick_ms, is_last = round(self._shared.now() * 1000), _TICK_MS, False
        while not is_last:
            began, now = time.thread_time(), start / 1000
            self._followed.update(self._processes.members, now)
            length = max(tick_ms, _FIRST_BATCH_MS if now < _FIRST_BATCHES_SECONDS else _BATCH_MS)
            end = max(start + 1, self._reader.sample(length, tick_ms, self._stop) - self._origin_ms)
            is_last = self._should_end
            self._define()
            try:
                self._writer.append(start, end, self._samples(start, end), self._accounts(now), is_last)
            except OSError as error:
                self._shared.warn_of_store(error)
            cost = time.thread_time() - began
            self._cpu.spend(cost)
            # Over its budget, it samples as much less often as that takes.
            needed = tick_ms * cost / _CORE_SHARE * 1000 / (end - start) if self._cpu.left(now) < 0 else 0
            start, tick_ms = end, round(min(max(_TICK_MS, needed), _MAX_TICK_MS))

    def _report(self, reason: str) -> None:
        if not self._has_reported:
            self._has_reported = True
            self._events.add(Unobserved(subject=STACKS_SUBJECT, reason=reason))

    def _define(self) -> None:
        for it in self._reader.definitions():
            if isinstance(it, FrameDefined):
                self._frames[it.key] = self._frames.get(it.key) or self._sources.describe(it.frame, it.pid)
            elif it.key not in self._stacks:
                stack = tuple(self._frames.get(key, OMITTED) for key in it.frames)
                self._stacks[it.key] = StackTraits.of(self._writer.names.stack(shortened(stack)), stack)

    def _samples(self, start: int, end: int) -> list[Row]:
        rows: list[Row] = []
        for number, key, code, state, ms, uptime_ms in self._reader.rows():
            time_ms = uptime_ms - self._origin_ms
            if state == ENDED:
                self._followed.drop(number)
                continue
            if state != STILL_ASLEEP:
                self._last_stacks[number] = self._stacks.get(key) or _NO_STACK
            stack = self._last_stacks[number]
            sleep = self._sleep(number, WAITS[code], state, time_ms)
            offset = min(max(0, time_ms - start), end - start)
            rows.append((number, stack.number, sleep.number if sleep else 0, state, ms, offset))
            process, target = self._followed.threads[number]
            if target.tid == target.pid and process.python:
                wait, asleep_ms = (sleep.wait, time_ms - sleep.since_ms) if sleep else (None, 0)
                self.stillness.see(number, stack, wait, asleep_ms, time_ms)
        while self._followed.ended:
            number = self._followed.ended.pop()
            rows.append((number, 0, 0, ENDED, 0, end - start))
            self._sleeps.pop(number, None)
            self._last_stacks.pop(number, None)
            self.stillness.forget(number)
        self.stillness.publish()
        if max(len(self._frames), len(self._stacks)) > _MAX_DEFINED:
            self._frames, self._stacks = {}, {}
            self._reader.forget()
        return rows

    def _sleep(self, number: int, wait: Wait | None, state: int, time_ms: int) -> _Sleep | None:
        if wait is None:
            return None
        names = self._writer.names
        if state == _SLEPT:
            self._sleeps[number] = _Sleep(wait, names.wait(wait), time_ms, time_ms + _LONG_WAIT_MS)
        since_ms = self._sleeps[number].since_ms
        if time_ms >= self._sleeps[number].next_look_ms and self._looks.left(time_ms / 1000) > 0:
            self._looks.spend(1)
            process, target = self._followed.threads[number]
            wait = self._details.of(wait, target.pid, target.tid, process.memory, time_ms / 1000)
            self._sleeps[number] = _Sleep(wait, names.wait(wait), since_ms, 2 * time_ms - since_ms)
        return self._sleeps[number]

    def _accounts(self, now: float) -> list[Row]:
        """Those of the processes that have run, in turn and as the budget allows."""
        processes, rows = self._followed.processes, []
        if not self._unread:
            self._cpu_then = {key: self._cpu_then.get(key, 0) for key in processes}
            self._unread.extend(processes)
        while self._unread and self._reads.left(now) > 0:
            process = processes.get(key := self._unread.popleft())
            if process and process.member.stat.cpu_ms != self._cpu_then[key]:
                self._cpu_then[key] = process.member.stat.cpu_ms
                self._reads.spend(process.member.stat.threads + 1)
                rows.append((key, *process.scheduling.read()))
        return list(rows)
