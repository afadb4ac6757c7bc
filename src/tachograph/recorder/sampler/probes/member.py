"""Reads one process of the job. Its files stay open, and are parsed only when they have changed."""

from __future__ import annotations

import os
import re
from contextlib import suppress

from tachograph.record.tables import Process
from tachograph.system import linux, procfs
from tachograph.system.procfs import PAGE, KernelFile, Stat, field

DESCRIPTORS_HELD = 5

# A process can read, write and open files without using a whole tick of CPU.
_IDLE_REFRESH_SECONDS, _IO_SECONDS, _YOUNG_SECONDS = 15, 2.5, 30
_STAGGER_STEPS = 8  # or a crowd of idle workers would all fall due in one sample
_LIMITS_REFRESH_SECONDS = 60
_NEAR_FD_LIMIT_SHARE = 1 / 2  # above it, the limit is read at every refresh
_MAX_INSPECTED_FDS = 2000
# Where a client sleeps, by what the compiler has inlined. A server waits for requests in fuse_dev_*.
_IN_FUSE = re.compile(rb"request_wait_answer|_*fuse_(?!dev)")


class Member:
    """One process of the job, and its latest row. The top process has the key 0."""

    def __init__(self, key: int, pid: int, stat: Stat, parent: Member | None, keep_open: bool) -> None:
        self.key = key
        self.pid = pid
        self.stat = stat
        self.parent = parent
        self.keep_open = keep_open
        self.row = Process()
        self.io_bytes: int | None = None
        self.last_seen = 0.0
        self.rank: int | None = None  # in its default process group
        # Set by the PSS probe:
        self.anon_elsewhere: int | None = None
        self.anon_pooled = 0  # its share of the pages that it has in common with others
        self.shmem_elsewhere: int | None = None

        self._stat_file, self._statm, self._io, self._wchan = (
            KernelFile(f"/proc/{pid}/{name}", keep_open) for name in ("stat", "statm", "io", "wchan")
        )
        self._pidfd = linux.open_pidfd(pid) if keep_open else None
        self._stat_text = b""
        self._shared_pages = self._rss_pages = -1
        self._next_refresh = self._next_io = self._next_limits = 0.0

    def refresh(self, now: float, detailed: bool) -> bool:
        """Brings `row` up to date, and returns whether the process is still alive."""
        text = self._stat_file.read()
        if text != self._stat_text or now >= self._next_refresh or self._has_done_io_unseen(now):
            stat = procfs.parse_stat(text)
            if stat is None or stat.start_ticks != self.stat.start_ticks or stat.has_ended:
                return False
            if self.stat.is_plain_fork and not stat.is_plain_fork:
                self.anon_elsewhere, self.anon_pooled = 0, 0
            self.stat, self._stat_text = stat, text
            stagger = 1 + self.key % _STAGGER_STEPS / _STAGGER_STEPS if self.key else 0
            self._next_refresh = now + _IDLE_REFRESH_SECONDS * stagger
            self._read_details(now, detailed)
        self.last_seen = now
        return True

    def look_for_fuse_wait(self) -> None:
        waits = 1 if self.stat.state in b"SD" and _IN_FUSE.match(self._wchan.read()) else None
        if waits != self.row.waits_on_fuse:
            self.row = self.row._replace(waits_on_fuse=waits)

    def note_runnable_thread(self, is_runnable: bool) -> None:
        if is_runnable != bool(self.row.thread_is_runnable):
            self.row = self.row._replace(thread_is_runnable=1 if is_runnable else None)

    def _has_done_io_unseen(self, now: float) -> bool:
        before = self.io_bytes
        self._read_io(now)
        return self.io_bytes != before

    def _read_io(self, now: float) -> None:
        if now >= self._next_io and (counters := self._io.read().split(None, 4)):
            self.io_bytes = int(counters[1]) + int(counters[3])
            self._next_io = now + (_IO_SECONDS if self.key and now > _YOUNG_SECONDS else 0)

    def expire(self) -> None:
        """Makes the next refresh read everything again."""
        self._next_refresh = 0

    def end(self) -> int | None:
        """Close its files, and return its exit status where that can be known."""
        if self.parent and self.parent.anon_elsewhere:
            # Until the next sweep, pages that it was charged for are its parent's.
            self.parent.anon_elsewhere = max(0, self.parent.anon_elsewhere - self.anon_pooled)
            self.parent.expire()
        self.parent = None
        status = linux.exit_status(self.pid, self._pidfd, self.stat.start_ticks)
        for file in (self._stat_file, self._statm, self._io, self._wchan):
            file.close()
        if self._pidfd is not None:
            os.close(self._pidfd)
        return status

    def open_paths(self) -> dict[str, str]:
        """What its descriptors refer to, by their path in /proc."""
        paths = {}
        with suppress(OSError):
            for fd in os.listdir(f"/proc/{self.pid}/fd")[:_MAX_INSPECTED_FDS]:
                with suppress(OSError):
                    paths[f"/proc/{self.pid}/fd/{fd}"] = os.readlink(f"/proc/{self.pid}/fd/{fd}")
        return paths

    def _read_details(self, now: float, detailed: bool) -> None:
        row = self.row
        rss_anon, rss_file, rss_shmem = row.rss_anon, row.rss_file, row.rss_shmem
        has_moved, self._rss_pages = self.stat.rss_pages != self._rss_pages, self.stat.rss_pages
        if (has_moved or not self.key) and (pages := self._statm.read().split()):
            rss_anon = (int(pages[1]) - int(pages[2])) * PAGE
            if int(pages[2]) != self._shared_pages:
                self._shared_pages = int(pages[2])
                status = procfs.of_process(self.pid, "status")
                rss_file, rss_shmem = field(status, b"RssFile:", 1024), field(status, b"RssShmem:", 1024)
        if self.anon_elsewhere is None:
            # Until the first sweep, what a fork began with is taken to be its parent's.
            inherited = self.parent.row.rss_anon if self.parent and self.stat.is_plain_fork else 0
            self.anon_elsewhere = min(rss_anon or 0, inherited or 0)
        self._read_io(now)
        fds, fd_limit, fds_shm = self._count_fds(), row.fd_limit, row.fds_shm
        if (
            now >= self._next_limits
            or (not self.key and now < _YOUNG_SECONDS)
            or (fds and fd_limit and fds > fd_limit * _NEAR_FD_LIMIT_SHARE)
        ):
            self._next_limits = now + _LIMITS_REFRESH_SECONDS
            fd_limit = field(procfs.of_process(self.pid, "limits"), b"Max open files")
        if detailed and fds is not None and fds <= _MAX_INSPECTED_FDS:
            fds_shm = sum(path.startswith("/dev/shm/") for path in self.open_paths().values())
        elif detailed:
            fds_shm = None
        self.row = Process(
            cpu_ms=self.stat.cpu_ms,
            rss_anon=rss_anon,
            state=self.stat.state,
            rss_shmem=rss_shmem,
            rss_file=rss_file,
            fds=fds,
            threads=self.stat.threads,
            anon_elsewhere=self.anon_elsewhere,
            shmem_share=None if rss_shmem is None else max(0, rss_shmem - (self.shmem_elsewhere or 0)),
            fds_shm=fds_shm,
            fd_limit=fd_limit,
        )

    def _count_fds(self) -> int | None:
        folder = f"/proc/{self.pid}/fd"
        try:
            return os.stat(folder).st_size or len(os.listdir(folder))  # the size is the count from Linux 6.2
        except OSError:
            return None
