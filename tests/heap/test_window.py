"""Watching a live process at a finer rate."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tachograph.heap import window
from tachograph.heap.file import HeapFile
from tests.helpers.command import until
from tests.helpers.heap_jobs import MIB, about, files_in

LONG = 200
SOURCE = """
    before = bytearray(100 * MIB)  # before
    pause()
    libc.free(libc.malloc(MIB))
    for _ in range(10_000):
        libc.malloc(1000)  # leak
        libc.free(libc.malloc(5000))  # temporary
    pause()
"""


def header(job):
    [path] = files_in(job.folder)
    with HeapFile(str(path)) as file:
        return file.header()


def is_open(job):
    return header(job).window_until > time.clock_gettime_ns(time.CLOCK_BOOTTIME)


@pytest.fixture
def long_lease(monkeypatch):
    """So that the window stays open, however late its thread comes to renew it."""
    monkeypatch.setattr(window, "_LEASE_SECONDS", LONG)


def test_reports_what_the_window_allocated_and_what_it_leaked(jobs, long_lease):
    job = jobs.ready(SOURCE)
    with ThreadPoolExecutor() as pool:
        watching = pool.submit(window.watch, jobs.folder, job.pid, LONG)
        try:
            until(lambda: is_open(job))
            with pytest.raises(OSError, match="being profiled already"):
                window.watch(jobs.folder, job.pid, 1)
            job.step()
        finally:
            job.kill()
    seen = watching.result()
    marks = "before", "leak", "temporary"
    assert [job.held(mark, seen.allocated) for mark in marks] == [0, about(10e6), about(50e6)]
    assert [job.held(mark, seen.leaked) for mark in marks] == [0, about(10e6), pytest.approx(0, abs=1e5)]
    assert job.sites("temporary", seen.allocated)[0].blocks == about(10_000)
    assert header(job).samples_used > 400  # the usual rate would take about 40
    assert (job.held("before"), job.held("leak")) == (about(100 * MIB), about(10e6))
    assert not seen.alive


def test_a_later_window_leaves_out_an_earlier_ones_leaks(jobs, long_lease, monkeypatch):
    job = jobs.ready("pause()\nlibc.malloc(50 * MIB)  # here\npause()")
    with monkeypatch.context() as clock, ThreadPoolExecutor() as pool:
        first = pool.submit(window.watch, jobs.folder, job.pid, LONG)
        until(lambda: is_open(job))
        job.step()
        clock.setattr(window, "_now", lambda: time.clock_gettime(time.CLOCK_BOOTTIME) + LONG)
    second = window.watch(jobs.folder, job.pid, 0.1)
    assert job.held("here", first.result().leaked) == about(50 * MIB)
    assert (second.seconds, second.alive, second.allocated, second.leaked) == (0.1, True, (), ())


def test_the_rate_reverts_when_the_profiler_is_killed(jobs):
    job = jobs.ready(SOURCE)
    code = f"from tachograph.heap.window import watch; watch({jobs.folder!r}, {job.pid}, {LONG})"
    with subprocess.Popen([sys.executable, "-c", code]) as profiler:
        try:
            until(lambda: is_open(job))
        finally:
            profiler.kill()
    until(lambda: not is_open(job))
    job.step()
    assert header(job).samples_used < 200


def test_a_process_with_no_sampler_is_refused(jobs):
    job = jobs.ready("pause()", env={"LD_PRELOAD": ""})
    with pytest.raises(ProcessLookupError, match="heap sampler"):
        window.watch(jobs.folder, job.pid, 1)
