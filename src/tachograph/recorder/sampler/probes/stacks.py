"""Where the job's Python processes wait, captured when it stalls."""

from __future__ import annotations

import os
import resource
import time
from contextlib import suppress
from typing import Any

from tachograph.analysis import thresholds
from tachograph.analysis.conditions import ActivityMeter
from tachograph.common.units import MIB, MINUTE
from tachograph.record.events import StacksCaptured
from tachograph.record.frames import OMITTED
from tachograph.record.metrics import TOP_PROCESS
from tachograph.record.tables import Tables
from tachograph.recorder.sampler.probes.base import EventQueue, Probe
from tachograph.recorder.sampler.probes.member import Member
from tachograph.recorder.sampler.probes.processes import ProcessesProbe
from tachograph.system import cgroups, procfs
from tachograph.system.cgroup_reader import CgroupReader

# A little under what the verdict calls a stall, so that the stacks are there by then.
_MIN_WAIT_SECONDS = 0.75 * thresholds.STALL_BEFORE_FAILURE_SECONDS
_MAX_WAIT_SECONDS = 0.9 * thresholds.STALL_SECONDS
_MIN_SPIN_SECONDS = 0.8 * thresholds.SPIN_BEFORE_FAILURE_SECONDS
_SPIN_SILENCE_RATIO = 0.8 * thresholds.SPIN_SILENCE_RATIO
_WAIT_HALVING_SECONDS = 10 * MINUTE

_MAX_PROCESSES, _MAX_THREADS, _MAX_TRIES = 24, 16, 4
_INNER_FRAMES, _OUTER_FRAMES = 32, 8
# Together under the 2 s after which a probe counts as stuck.
_TURN_SECONDS, _DUMP_SECONDS = 0.4, 1.3
_SPARE_PIDS = 8
_SPARE_BYTES = 16 * MIB


class IdleSchedule:
    """When to capture an idle job. Each capture doubles the wait, so that one which often sleeps gets few."""

    def __init__(self) -> None:
        self._wait = _MIN_WAIT_SECONDS
        self._captured_at = self._captured_after = 0.0

    def is_due(self, now: float, idle_seconds: float) -> bool:
        if idle_seconds < _MIN_WAIT_SECONDS:
            self._captured_after = 0
            return False
        if self._captured_after:
            # Once more in a long stall, since the job may have moved on to another wait.
            wait = _MAX_WAIT_SECONDS
            if not self._captured_after < wait <= idle_seconds:
                return False
        else:
            halvings = (now - self._captured_at) // _WAIT_HALVING_SECONDS
            wait = max(_MIN_WAIT_SECONDS, self._wait * 0.5**halvings)
            if idle_seconds < wait:
                return False
            self._wait = min(2 * wait, _MAX_WAIT_SECONDS)
        self._captured_at, self._captured_after = now, idle_seconds
        return True


class SilenceSchedule:
    """When to capture a busy job. A deadlocked rank spins, so only the end of its I/O shows it."""

    def __init__(self) -> None:
        self._count = 0
        self._since = self._longest = 0.0
        self._is_captured = False

    def is_due(self, now: float, has_done_io: bool) -> bool:
        """True once in a silence that is far longer than any before it, so a run has very few."""
        seconds = now - self._since if self._count else 0
        if has_done_io:
            self._count, self._longest = self._count + 1, max(self._longest, seconds)
            self._since, self._is_captured = now, False
            return False
        if self._is_captured or self._count < thresholds.SPIN_MIN_SIGNS:
            return False
        if seconds < max(_MIN_SPIN_SECONDS, _SPIN_SILENCE_RATIO * self._longest):
            return False
        self._is_captured = True
        return True


class StacksProbe(Probe):
    """Has py-spy dump the job's stacks when it stalls."""

    subject = "the job's Python stacks"
    period = 0.2
    is_often_absent = True

    def __init__(self, processes: ProcessesProbe, events: EventQueue, path: str) -> None:
        self._processes = processes
        self._events = events
        self._path = path
        self._schedule = IdleSchedule()
        self._silences, self._may_be_spinning = SilenceSchedule(), False
        self._meter = ActivityMeter()
        self._idle_since = 0.0
        self._pending: list[Member] = []
        self._failed: list[int] = []
        self._captures_left = 0
        self._cgroup: CgroupReader | None = None

    def read(self) -> Tables:
        now, members = self._events.now(), list(self._processes.members.values())
        activity = self._meter.read(
            now,
            cpu_ms=sum(member.stat.cpu_ms + member.stat.reaped_cpu_ms for member in members),
            counts=sum(member.io_bytes for member in members if member.io_bytes),
            is_suspended=any(member.key == TOP_PROCESS and member.row.is_suspended for member in members[:1]),
        )
        has_done_io = not activity.is_silent
        if not activity.is_idle:
            self._idle_since = now
            if has_done_io or not self._may_be_spinning:
                self._pending = []
        spins = self._silences.is_due(now, has_done_io) and now - self._idle_since < _MIN_WAIT_SECONDS
        if self._schedule.is_due(now, now - self._idle_since) or spins:
            self._may_be_spinning = spins
            # Forked workers come last, as they mostly wait for their parents.
            self._pending = sorted(members, key=lambda member: (member.stat.is_plain_fork, member.key))
            self._captures_left, self._failed = _MAX_PROCESSES, []
        if self._pending:
            self._capture_some()
        return {}

    def _capture_some(self) -> None:
        from tachograph.system import py_spy  # most jobs never stall

        program, deadline = py_spy.find(self._path), time.monotonic() + _TURN_SECONDS
        while self._pending and time.monotonic() < deadline:
            member = self._pending.pop(0)
            try:
                if not program or not self._captures_left or not self._has_room(py_spy.MAX_MEMORY_BYTES):
                    self._pending = []
                elif py_spy.runs_python(member.pid):
                    self._captures_left -= 1
                    self._record(member, py_spy.dump(program, member.pid, _DUMP_SECONDS)[:_MAX_THREADS])
            except py_spy.Unreadable:  # py-spy is slow on a busy machine, and trips on a stack that moves
                self._failed.append(member.key)
                if self._failed.count(member.key) < _MAX_TRIES:
                    self._pending.append(member)
            except OSError:
                continue

    def _record(self, member: Member, threads: list[dict[str, Any]]) -> None:
        for thread in threads:
            if len(thread["frames"]) > _INNER_FRAMES + _OUTER_FRAMES:
                thread["frames"][_INNER_FRAMES:-_OUTER_FRAMES] = [OMITTED[:3]]
        if threads and procfs.is_alive(member.pid, member.stat.start_ticks):
            self._events.add(StacksCaptured(id=member.key, threads=threads))

    def _has_room(self, memory: int) -> bool:
        """Whether py-spy fits under the limits that it would share with the job."""
        self._cgroup = self._cgroup or CgroupReader(cgroups.locate())
        own = self._cgroup.read()
        rooms = [procfs.field(procfs.read("/proc/meminfo"), b"MemAvailable:", 1024) or 0]
        if own.memory_max is not None:
            rooms.append(own.memory_max - max(own.working_set or 0, own.memory_held or 0))
        has_pids = own.pids_max is None or own.pids_max - (own.pids_current or 0) >= _SPARE_PIDS
        return has_pids and min(rooms) >= memory + _SPARE_BYTES and _user_has_pids()


def _user_has_pids() -> bool:
    """Whether `ulimit -u` leaves room. The user's threads are counted only if the whole host's exceed it."""
    limit = resource.getrlimit(resource.RLIMIT_NPROC)[0]
    on_host = int(procfs.read("/proc/loadavg").split()[3].partition(b"/")[2])
    if limit == resource.RLIM_INFINITY or limit - on_host >= _SPARE_PIDS:
        return True
    threads = 0
    for pid in filter(str.isdecimal, os.listdir("/proc")):
        with suppress(OSError):
            if os.stat(f"/proc/{pid}").st_uid == os.getuid() and (stat := procfs.stat_of(int(pid))):
                threads += stat.threads
    return limit - threads >= _SPARE_PIDS
