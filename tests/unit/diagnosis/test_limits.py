"""Descriptors, threads, /dev/shm and disks that ran out, and what only looks like it."""

import signal

import pytest

from tachograph.common.units import GIB, MIB
from tachograph.record.events import DiskFound, DiskWritten
from tachograph.record.tables import Disk, Shm

NO_SPACE = "OSError: [Errno 28] No space left on device"
WRITE_FAILED = "RuntimeError: PytorchStreamWriter failed writing file data/0: file write failed"
NO_THREAD = "RuntimeError: can't start new thread"
UNRELATED = "KeyError: 'label'"


def ends_on(record, error, status=1):
    if error:
        record.raises(9.5, error)
    return record.ends(9.6, status)


@pytest.mark.parametrize(
    ("error", "fds", "cause"),
    [
        ("OSError: [Errno 24] Too many open files", 1020, "fd_limit"),
        ("OSError: [Errno 24] Too many open files", 5, "fd_limit"),
        ("RuntimeError: received 0 items of ancdata", 1020, "fd_limit"),
        (UNRELATED, 1020, "error"),
    ],
)
def test_descriptors(record, error, fds, cause):
    for time in range(10):
        record.sample(time, top={"fds": fds, "fd_limit": 1024})
    assert ends_on(record, error).cause == cause


@pytest.mark.parametrize(
    ("error", "refused_before", "refused", "cause"),
    [
        (NO_THREAD, 0, 1, "pid_limit"),
        (NO_THREAD, 0, 0, "error"),
        (NO_THREAD, 3, 3, "error"),
        (NO_THREAD, None, None, "error"),
        (UNRELATED, 0, 1, "error"),
    ],
)
def test_threads_need_both_the_error_and_a_refusal(record, error, refused_before, refused, cause):
    for time in range(10):
        record.sample(time, cgroup={"pids_max": 32, "pids_refused": refused if time == 9 else refused_before})
    assert ends_on(record, error).cause == cause


@pytest.mark.parametrize(
    ("error", "status", "first_mib", "last_mib", "cause"),
    [
        (
            "RuntimeError: unable to write to file </torch_1_2_0>: No space left on device",
            1,
            0,
            0,
            "shm_full",
        ),
        (NO_SPACE, 1, 0, 64, "shm_full"),
        (NO_SPACE, 1, 0, 8, "disk_full"),
        (f"{NO_SPACE}: '/data/model.pt'", 1, 0, 64, "disk_full"),
        (UNRELATED, 1, 0, 64, "error"),
        (None, -signal.SIGBUS, 0, 40, "shm_full"),
        (None, -signal.SIGBUS, 40, 40, "crash"),
        (None, -signal.SIGBUS, 0, 8, "crash"),
        (None, -signal.SIGSEGV, 0, 64, "crash"),
    ],
)
def test_shared_memory(record, error, status, first_mib, last_mib, cause):
    for time in range(10):
        record.sample(time, more={Shm: {0: Shm((last_mib if time == 9 else first_mib) * MIB, 64 * MIB)}})
    assert ends_on(record, error, status).cause == cause


@pytest.mark.parametrize(
    ("error", "status", "first_free", "last_free", "is_written", "cause"),
    [
        (NO_SPACE, 1, GIB, GIB, False, "disk_full"),
        ("OSError: [Errno 122] Disk quota exceeded", 1, GIB, GIB, False, "disk_full"),
        (f"{NO_SPACE}: inotify watch limit reached", 1, GIB, GIB, False, "error"),
        (WRITE_FAILED, 1, GIB, 0, False, "disk_full"),
        (WRITE_FAILED, 1, GIB, GIB, True, "error"),
        (WRITE_FAILED, 1, 0, 0, True, "disk_full"),
        (WRITE_FAILED, 1, 0, 0, False, "error"),
        (UNRELATED, 1, GIB, 0, True, "error"),
        (None, -signal.SIGBUS, GIB, 0, True, "disk_full"),
        (None, -signal.SIGBUS, GIB, GIB, True, "crash"),
    ],
)
def test_disks(record, error, status, first_free, last_free, is_written, cause):
    record.add(DiskFound(id=0, mount="/data"))
    if is_written:
        record.add(DiskWritten(time=1, id=0))
    for time in range(10):
        record.sample(time, more={Disk: {0: Disk(last_free if time == 9 else first_free, 1000, 100 * GIB)}})
    assert ends_on(record, error, status).cause == cause
