"""Tight loops of allocation cost no system calls, and what is held among them is still right."""

import pytest

from tests.helpers import heap_jobs
from tests.helpers.heap_jobs import MIB, about, kinds

DEEP = """
        def deep(depth, work):
            return deep(depth - 1, work) if depth else work()
"""


@pytest.mark.parametrize("depth", [0, 900])
def test_a_sample_makes_no_system_call(jobs, tmp_path, depth):
    source = DEEP + f"        deep({depth}, lambda: [libc.free(libc.malloc(MIB)) for _ in range(50_000)])"
    ours, plain = (heap_jobs.count_calls(jobs, source, tmp_path, env) for env in ({}, {"LD_PRELOAD": ""}))
    assert ours - plain < 1000


@pytest.mark.parametrize("version", ["3.10", "3.12", "3.15"])
@pytest.mark.parametrize("size", [256 << 10, MIB])
def test_a_rare_leak_in_a_tight_loop_is_measured_as_closely_as_ever(jobs, size, version):
    source = f"""
        for turn in range({100 * MIB // size * 500}):
            block = libc.malloc({size})  # here
            if turn % 500:
                libc.free(block)
        pause()
    """
    job = jobs.ready(source, heap_jobs.python(version))
    assert job.held("here") == pytest.approx(100 * MIB, rel=0.02 if size == MIB else 0.15)
    assert kinds(job.heap()) == []


@pytest.mark.parametrize("version", ["3.10", "3.12", "3.15"])
def test_a_leak_beside_churn_under_900_frames(jobs, version):
    source = """
        def loop():
            for turn in range(100_000):
                libc.free(libc.malloc(MIB))  # churn
                if not turn % 1000:
                    libc.malloc(MIB)  # leak
        deep(900, loop)
        pause()
    """
    job = jobs.ready(DEEP + source, heap_jobs.python(version))
    assert (job.held("leak"), job.held("churn")) == pytest.approx((100 * MIB, 0), abs=MIB)
    assert kinds(job.heap()) == []


def test_callers_that_share_their_inner_frames_are_confused_by_a_few_blocks_at_most(jobs):
    library = "def make(depth): return make(depth - 1) if depth else libc.malloc(MIB)"
    job = jobs.ready(f"""
        exec(compile({library!r}, "library", "exec"))
        for turn in range(60_000):
            libc.free(make(10))  # churn
            if not turn % 600:
                make(10)  # leak
        pause()
    """)
    assert job.held("churn") <= 9 * MIB
    assert job.held("churn") + job.held("leak") == about(100 * MIB)


def test_thinning_for_time_is_noted_and_has_no_bias(jobs):
    source = """
        def loop():
            for _ in range(30_000):
                libc.mmap(None, MIB, 3, 0x4022, -1, 0)  # here
        sys.setrecursionlimit(5000)
        deep(4000, loop)
        pause()
    """
    job = jobs.ready(DEEP + source)
    assert kinds(job.heap()) == ["slowed"]
    assert job.held("here") == pytest.approx(30_000 * MIB, rel=0.1)


def test_a_parked_block_counts_exactly_while_it_lives(jobs):
    job = jobs.ready("""
        import threading
        def churn():
            block = None
            for _ in range(200):
                libc.free(block)
                block = libc.malloc(3 * MIB)  # here
            return block
        def free_in_thread(block):
            thread = threading.Thread(target=libc.free, args=(block,))
            thread.start(), thread.join()
        for end in libc.free, lambda block: libc.free(libc.realloc(block, 100)), free_in_thread:
            block = churn()
            pause()
            end(block)
            pause()
        pause()
    """)
    for _ in range(3):
        for expected in 3, 0:
            heap = job.heap()
            assert round(job.held("here", heap.sites) / MIB) == expected
            assert [site.newest.size for site in job.sites("here", heap.sites) if site.newest] == (
                [3 * MIB] if expected else []
            )
            assert heap.bytes == sum(site.bytes for site in heap.sites)
            job.step()
