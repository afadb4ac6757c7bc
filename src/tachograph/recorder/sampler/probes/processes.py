"""Every process of the job, and their totals."""

from __future__ import annotations

import re
import resource
import signal
from contextlib import suppress

from tachograph.common.units import MINUTE
from tachograph.record.events import ProcessEnded, ProcessStarted
from tachograph.record.tables import JobTotals, Process, Tables
from tachograph.recorder.sampler.probes.base import EventQueue, Probe
from tachograph.recorder.sampler.probes.member import DESCRIPTORS_HELD, Member
from tachograph.recorder.sampler.probes.runnable_threads import RunnableThreads
from tachograph.recorder.shared import SharedState
from tachograph.system import procfs
from tachograph.system.process_tree import ProcessTree

_SPARE_DESCRIPTORS = 150  # for the other probes and the record
_SPARE_ZOMBIES = 500  # remembered before those that were reaped are forgotten
_LARGE_PROCESS_SHARE = 1 / 4  # of the job's memory
# The gap between looks for a FUSE mount is a share of the run so far.
_FUSE_GAP_SHARE = 1 / 2
_MIN_FUSE_GAP_SECONDS, _MAX_FUSE_GAP_SECONDS = 1, MINUTE
_FUSE_MOUNT = re.compile(rb" - (?:fuse|fuseblk|virtiofs)[ .]")


class ProcessesProbe(Probe):
    """Finds and reads the job's processes, and records their starts and ends. Other probes use its list."""

    subject = "the job's processes"

    def __init__(
        self, tree: ProcessTree, top: int, events: EventQueue, shared: SharedState, detailed: bool
    ) -> None:
        # Replaced and never changed, because other probes read them from other threads.
        self.members: dict[int, Member] = {}
        self.pids: set[int] = set()  # with those that have only just ended
        self.top_status: int | None = None
        self.totals = JobTotals()
        self.killed = 0  # how many have ended by SIGKILL, or while large and for a reason unknown

        self._tree = tree
        self._top = top
        self._events = events
        self._shared = shared
        self._detailed = detailed
        self._next_key = 1
        self._sees_fuse, self._next_look_for_fuse = False, 0.0
        self._zombies: dict[int, int] = {}  # their start times, or a scan would find them anew
        self._max_zombies = _SPARE_ZOMBIES
        self._adopter = procfs.KernelFile(f"/proc/{tree.adopter}/stat")
        self._threads = RunnableThreads()
        self._cpu, self._io = _RisingTotal(), _RisingTotal()
        hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
        self._open_slots = (hard_limit - _SPARE_DESCRIPTORS) // DESCRIPTORS_HELD

    def read(self) -> Tables:
        now = self._events.now()
        # Those that have ended go first, or whoever has one's pid now would bring its children in.
        members = {pid: member for pid, member in self.members.items() if self._refresh(member, now)}
        self._tree.members = set(members)
        new: dict[int, Member] = {}
        for pid, stat in self._tree.discover().items():
            if self._zombies.get(pid) != stat.start_ticks:
                new[pid] = self._add(pid, stat, members.get(stat.parent) or new.get(stat.parent))
        self.pids = self.members.keys() | new.keys()
        members |= {pid: member for pid, member in new.items() if self._refresh(member, now)}
        self.members, self._tree.members = members, set(members)
        if self._has_fuse_mount(now):
            for member in members.values():
                member.look_for_fuse_wait()
        self.totals = self._add_up(list(members.values()))
        self._threads.update(members.values(), now, self.totals.cpu_ms)
        rows = {member.key: member.row for member in members.values()}
        return {Process: dict(rows), JobTotals: {0: self.totals}}

    def _has_fuse_mount(self, now: float) -> bool:
        """Whether the job sees a FUSE mount. It may mount one itself, most likely at its start."""
        if not self._sees_fuse and now >= self._next_look_for_fuse:
            gap = min(max(_MIN_FUSE_GAP_SECONDS, now * _FUSE_GAP_SHARE), _MAX_FUSE_GAP_SECONDS)
            self._next_look_for_fuse = now + gap
            with suppress(OSError):
                self._sees_fuse = bool(_FUSE_MOUNT.search(procfs.read(f"/proc/{self._top}/mountinfo")))
        return self._sees_fuse

    def _add(self, pid: int, stat: procfs.Stat, parent: Member | None) -> Member:
        is_top = self._tree.is_top(pid, stat)
        member = Member(0 if is_top else self._next_key, pid, stat, parent, self._open_slots > 0)
        if not is_top:
            self._next_key += 1
        if member.keep_open:
            self._open_slots -= 1
        self._events.add(
            ProcessStarted(
                id=member.key,
                pid=pid,
                parent=parent.key if parent else None,
                name=stat.name,
                started=round(stat.start_ticks * procfs.TICK_MS / 1000 - self._shared.origin, 3),
                start_ticks=stat.start_ticks,
            )
        )
        return member

    def _refresh(self, member: Member, now: float) -> bool:
        if member.refresh(now, self._detailed and member.key == 0):
            return True
        status = member.end()
        if member.keep_open:
            self._open_slots += 1
        was_large = member.row.resident >= (self.totals.memory or 0) * _LARGE_PROCESS_SHARE
        if status == -signal.SIGKILL or (status is None and was_large):
            self.killed += 1
        self._remember_zombie(member)
        if member.key == 0:
            self.top_status = status
        last_seen = round(member.last_seen, 3) if member.last_seen else None
        self._events.add(ProcessEnded(id=member.key, last_seen=last_seen, status=status))
        return False

    def _remember_zombie(self, member: Member) -> None:
        self._zombies[member.pid] = member.stat.start_ticks
        if len(self._zombies) > self._max_zombies:
            self._zombies = {pid: ticks for pid, ticks in self._zombies.items() if procfs.stat_of(pid)}
            self._max_zombies = 2 * len(self._zombies) + _SPARE_ZOMBIES

    def _add_up(self, members: list[Member]) -> JobTotals:
        # The kernel adds a child's CPU and I/O to those of whoever reaps it.
        adopter = procfs.parse_stat(self._adopter.read())
        cpu_ms = sum(member.stat.cpu_ms + member.stat.reaped_cpu_ms for member in members)
        io = [member.io_bytes for member in members if member.io_bytes is not None]
        memory = sum(member.row.memory or 0 for member in members)
        largest = max((member.row.rss_anon or 0 for member in members), default=0)
        return JobTotals(
            cpu_ms=self._cpu.follow(cpu_ms + (adopter.reaped_cpu_ms if adopter else 0)),
            memory=max(memory, largest),
            io_bytes=self._io.follow(sum(io)) if io else None,
            output_bytes=self._shared.output_bytes if self._tree.adopter else None,
        )


class _RisingTotal:
    """A counter made from a sum that drops when a process leaves it."""

    def __init__(self) -> None:
        self._total = self._last = 0

    def follow(self, value: int) -> int:
        self._total += max(0, value - self._last)
        self._last = value
        return self._total
