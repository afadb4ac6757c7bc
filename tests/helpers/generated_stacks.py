"""Stacks for generated records. `Record.runs` is the way in."""

import random
from bisect import bisect_right
from itertools import accumulate, pairwise
from typing import NamedTuple

from tachograph.record import stacks
from tachograph.record.frames import Frame, Stack, frame_at
from tachograph.record.stack_writer import StackWriter
from tachograph.record.stacks import Thread, Wait

SITE = "/usr/lib/python3.11/site-packages"


class Doing(NamedTuple):
    stack: Stack
    state: str = stacks.RAN
    wait: Wait | None = None


def stack_of(*calls):
    """From frames or "file:line function source", outermost first. "torch/x.py" is put in site-packages."""
    return tuple(call if isinstance(call, Frame) else _frame(call) for call in reversed(calls))


def _frame(call):
    place, function, *source = call.split(" ", 2)
    file, _, line = place.rpartition(":")
    if not file.startswith(("/", "<")):
        file = f"{SITE}/{file}" if "/" in file else f"/app/{file}"
    return frame_at(file, int(line), function)._replace(source=source[0] if source else None)


def running(*calls):
    return Doing(stack_of(*calls))


def queued(*calls):
    """Waiting for a core."""
    return Doing(stack_of(*calls), stacks.WAITED_FOR_CORE)


def sleeping(wait, *calls):
    """`wait` is a `Wait`, a kind of one, or None."""
    return Doing(stack_of(*calls), stacks.SLEPT, Wait(wait) if isinstance(wait, str) else wait)


class StackGenerator:
    """Samples what threads are said to do, at random times, as the recorder would."""

    def __init__(self, folder, top_pid):
        self._writer = StackWriter(folder)
        self._top_pid = top_pid
        self._random = random.Random(0)
        self._numbers = {}
        self._last = {}

    def add(self, start, end, threads, step, cpu):
        plans = {self._thread(key): self._plan(doing) for key, doing in threads.items()}
        start, end, batch = round(start * 1000), round(end * 1000), round(step * 10_000)
        gone = [(self._numbers[it], 0, 0, stacks.ENDED, 0, 0) for it in self._last.keys() - plans.keys()]
        self._last = {thread: self._last.get(thread) for thread in plans}
        for first in range(start, end, batch):
            length = min(batch, end - first)
            count = max(1, round(length / step / 1000))
            edges = [length * cell // count for cell in range(count + 1)]
            looks = [(high - low, self._random.randint(low + 1, high)) for low, high in pairwise(edges)]
            samples = [
                (self._numbers[thread], *self._look(thread, plan(first + at - 0.5 - start)), ms, at)
                for ms, at in looks
                for thread, plan in plans.items()
            ]
            self._writer.append(first, first + length, gone + samples, self._cpu(plans, samples, cpu, length))
            gone = []

    def _cpu(self, plans, samples, given, length):
        owners = {self._numbers[thread]: thread.process for thread in plans}
        rows = {process: [0, 0, 1] for process in owners.values()}
        for thread, _, _, state, ms, _ in samples:
            if state < stacks.STATES.index(stacks.SLEPT):
                rows[owners[thread]][state] += ms
        rows |= {
            key: [round(ran * length), round(waited * length), n] for key, (ran, waited, n) in given.items()
        }
        return [(process, *row) for process, row in rows.items()]

    def _look(self, thread, row):
        before, self._last[thread] = self._last[thread], row
        stays_asleep = row is before and stacks.STATES[row[2]] == stacks.SLEPT
        return (*row[:2], stacks.STILL_ASLEEP) if stays_asleep else row

    def _thread(self, key):
        if isinstance(key, int):
            key = Thread(key, self._top_pid + key, "MainThread", True)
        if key not in self._numbers:
            self._numbers[key] = self._writer.names.thread(key)
        return key

    def _plan(self, doing):
        """A function from the milliseconds since the start to a stack, a wait and a state."""
        if isinstance(doing, Doing):
            doing = [(1, doing)]
        if callable(doing):
            return lambda ms: self._row(doing(ms / 1000))
        ends, rows = (
            list(accumulate(1000 * seconds for seconds, _ in doing)),
            [self._row(it) for _, it in doing],
        )
        return lambda ms: rows[bisect_right(ends, ms % ends[-1])]

    def _row(self, doing):
        if doing not in self._numbers:
            names = self._writer.names
            self._numbers[doing] = (
                names.stack(doing.stack),
                names.wait(doing.wait),
                stacks.STATES.index(doing.state),
            )
        return self._numbers[doing]
