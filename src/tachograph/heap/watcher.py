"""Reads the heaps of all the processes in a state folder."""

from __future__ import annotations

import contextlib
import os

from tachograph.heap import layout, proc
from tachograph.heap.file import Damaged, HeapFile, identity
from tachograph.heap.model import Note, ProcessHeap
from tachograph.heap.process import ProcessHeapReader

_DAMAGED = Note("damaged", "The sampler's file is damaged.")


class HeapWatcher:
    """For the one recorder of a folder.

    Of each process it lists the `max_sites` largest sites that hold `min_bytes`. A poll measures the
    residency of `probes` sites, shared among the busy processes but at least two for each.
    """

    def __init__(
        self, folder: str, *, min_bytes: int = 512 << 10, max_sites: int = 256, probes: int = 8
    ) -> None:
        self._folder = os.fspath(folder)
        self._min_bytes, self._max_sites, self._probes = max(1, min_bytes), max_sites, probes
        self._processes: dict[str, ProcessHeapReader] = {}
        self._replaced: dict[str, int] = {}
        self._busy = 0

    def poll(self) -> list[ProcessHeap]:
        """Every live process, and once each that has died. An unchanged heap stays the same object."""
        return self._scan(consume=True)

    def _scan(self, consume: bool) -> list[ProcessHeap]:
        try:
            names = sorted(os.listdir(self._folder))
        except OSError:
            names = []
        self._processes = {name: self._processes[name] for name in names if name in self._processes}
        self._replaced = {name: self._replaced[name] for name in names if name in self._replaced}
        probes = max(min(2, self._probes), self._probes // max(1, self._busy))
        self._busy = 0
        heaps = []
        for name in names:
            owner = identity(name)
            if owner is None:
                continue
            path = os.path.join(self._folder, name)
            try:
                heap, finished = self._read(name, path, *owner, probes)
            except OSError:
                continue
            if heap:
                heaps.append(heap)
            if finished and consume:
                self._processes.pop(name, None)
                with contextlib.suppress(OSError):
                    os.unlink(path)
        return heaps

    def _read(
        self, name: str, path: str, pid: int, start_time: int, probes: int
    ) -> tuple[ProcessHeap | None, bool]:
        """What there is to report, and whether the file is finished with."""

        def running() -> bool:
            return proc.start_time(pid) == start_time

        def only(note: Note, alive: bool) -> tuple[ProcessHeap, bool]:
            return ProcessHeap(pid, start_time, alive, False, (note,), None, ()), not alive

        if name.endswith(layout.NOTE_SUFFIX):
            return only(_stood_down(name), running())
        with HeapFile(path) as file:
            alive = file.in_use()
            try:
                header = file.header()
                # Asked again, since the sampler may have locked and set up the file in between.
                alive = alive or (header is not None and file.in_use())
                if header is None:
                    return None, not alive and not running()
                if not alive and running():
                    # It has exec'd, so this memory is gone. The name may be its successor's by now.
                    self._replaced[name] = header.created
                if self._replaced.get(name) == header.created:
                    return None, not running()
                process = self._processes.get(name)
                if process is None or process.created != header.created:
                    process = self._processes[name] = ProcessHeapReader(pid, start_time, header)
                process.refresh(file, header, self._min_bytes, self._max_sites)
                if alive:
                    self._busy += process.measure(file, header, probes)
                return process.heap(header, alive), not alive
            except Damaged:
                self._processes.pop(name, None)
                return only(_DAMAGED, alive)


def read_heaps(folder: str) -> list[ProcessHeap]:
    """Every site of every process, changing nothing. Only a live process's residency can be measured."""
    return HeapWatcher(folder, min_bytes=1, max_sites=layout.MAX_SITES, probes=256)._scan(consume=False)


def _stood_down(name: str) -> Note:
    number = name.split(".")[1]
    reason = os.strerror(int(number)) if number.isdecimal() and len(number) == 3 else "unknown error"
    return Note("stood_down", f"The sampler stood down, because it could not make its file: {reason}.")
