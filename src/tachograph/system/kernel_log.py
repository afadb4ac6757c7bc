"""Kills and crashes as the kernel logged them: the only evidence that names a victim outright."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from tachograph.record.events import KernelCrash, KernelOomKill

_MAX_RECORD_BYTES = 8192
_MIN_USER_PRIORITY = 8  # from here up, a line was written by a program and not by the kernel

_LIMIT = re.compile(r"memory: usage \d+kB, limit (\d+)kB")
_CONTEXT = re.compile(r"oom-kill:constraint=.*?,task_memcg=(.*),task=.*,pid=(\d+),uid=")
_KILL = re.compile(
    r"(Memory cgroup out|Out) of memory[^:]*: Killed process (\d+) \((.*)\) total-vm:\d+kB, "
    r"anon-rss:(\d+)kB, file-rss:\d+kB, shmem-rss:(\d+)kB"
)
_CRASH = re.compile(
    r"(?:traps: )?(.*)\[(\d+)\]:? (segfault|general protection|trap [a-z ]+?) (?:at|ip|fault)"
)
_LIBRARY = re.compile(r" in ([^\s\[]+)\[")


class KernelLogEntry(NamedTuple):
    """A kill or crash, with its time and the victim's cgroup."""

    event: KernelOomKill | KernelCrash  # not yet known to be the job's
    monotonic: float
    cgroup: str | None


class KernelLog:
    """A reader of /dev/kmsg, whose pids are the host's. Raises OSError where it is closed to this user."""

    def __init__(self, from_start: bool = False) -> None:
        self._fd = os.open("/dev/kmsg", os.O_RDONLY | os.O_NONBLOCK)
        if not from_start:
            os.lseek(self._fd, 0, os.SEEK_END)
        self._parser = KernelLogParser()

    def new_entries(self) -> Iterator[KernelLogEntry]:
        while True:
            try:
                record = os.read(self._fd, _MAX_RECORD_BYTES)
            except BrokenPipeError:  # some were overwritten before we came to them
                continue
            except BlockingIOError:
                return
            if not record:
                return
            if entry := self._parser.feed(record.decode(errors="replace")):
                yield entry

    def close(self) -> None:
        os.close(self._fd)


class KernelLogParser:
    """Turns the log's records into entries.

    A kill's limit and cgroup come in lines before it, which the kernel leaves out when kills are many.
    """

    def __init__(self) -> None:
        self._limit: int | None = None
        self._cgroup: str | None = None
        self._chosen = 0
        self._is_group = False

    def feed(self, record: str) -> KernelLogEntry | None:
        header, _, text = record.partition(";")
        priority, _, microseconds = map(int, header.split(",")[:3])
        if priority >= _MIN_USER_PRIORITY:
            return None
        if "invoked oom-killer" in text:
            self._limit, self._cgroup, self._chosen, self._is_group = None, None, 0, False
        elif found := _LIMIT.match(text):
            self._limit = int(found[1]) * 1024
        elif found := _CONTEXT.match(text):
            self._cgroup, self._chosen = found[1], int(found[2])
        elif "going to be killed due to memory.oom.group" in text:
            self._is_group = True
        elif found := _KILL.match(text):
            pid, in_cgroup = int(found[2]), found[1] != "Out"
            has_context = pid == self._chosen or self._is_group
            kill = KernelOomKill(
                is_job=False,
                pid=pid,
                name=found[3],
                resident=(int(found[4]) + int(found[5])) * 1024,
                scope="cgroup" if in_cgroup else "host",
                limit=self._limit if in_cgroup and has_context else None,
                with_group=self._is_group and pid != self._chosen,
            )
            return KernelLogEntry(kill, microseconds / 1e6, self._cgroup if has_context else None)
        elif found := _CRASH.match(text):
            library = _LIBRARY.search(text)
            crash = KernelCrash(
                is_job=False,
                pid=int(found[2]),
                name=found[1],
                fault=found[3],
                in_=library[1] if library else None,
            )
            return KernelLogEntry(crash, microseconds / 1e6, None)
        return None
