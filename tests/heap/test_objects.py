"""The interpreter's small objects, which never reach malloc unless they are sampled."""

import pytest

from tests.helpers import heap_jobs
from tests.helpers.heap_jobs import MIB, about

# The scratch line is always the one to need a new arena, and the other fills what it has freed.
BESIDE_SCRATCH = """
    kept = []
    for _ in range(150):
        scratch = [b"s" * size for size in [400] * 20_000]  # scratch
        del scratch
        kept.extend(b"k" * size for size in [400] * 2500)  # keeps
    pause()
    kept.clear()
    pause()
"""


@pytest.mark.parametrize("version", heap_jobs.VERSIONS)
def test_the_line_whose_objects_stay_is_charged(jobs, version):
    job = jobs.ready(BESIDE_SCRATCH, heap_jobs.python(version))
    assert job.held("keeps") == about(150 * 2500 * 448)
    assert job.held("scratch") < 2 * MIB
    assert sum(site.small_objects for site in job.sites("keeps")) < MIB
    job.step()
    assert job.heap().bytes < 10 * MIB


@pytest.mark.parametrize("version", heap_jobs.VERSIONS)
def test_kinds_that_the_interpreter_reuses_are_marked(jobs, version):
    source = """
        count = 400_000
        floats, tuples, lists, dicts, strings = ([None] * count for _ in range(5))
        for at in range(count):
            floats[at] = at / 3  # floats
            tuples[at] = (count, count)  # tuples
            lists[at] = []  # lists
            dicts[at] = {"key": count}  # dicts
            strings[at] = str(at)  # strings
        later = [str(at) for at in range(100_000)]  # a sample is sorted when the next is taken
        pause()
    """
    job = jobs.ready(source, heap_jobs.python(version))
    sites = job.heap().sites
    shares = [
        sum(site.small_objects for site in job.sites(mark, sites)) / job.held(mark, sites)
        for mark in ("floats", "tuples", "lists", "dicts", "strings")
    ]
    assert shares == pytest.approx([1, 1, 1, 1, 0], abs=0.03)


@pytest.mark.parametrize("version", heap_jobs.VERSIONS)
def test_the_hooks_come_off_in_a_steady_job_and_back_for_a_leak(jobs, version):
    source = """
        import tracemalloc
        def hook():
            allocator = (pointer * 5)()
            ctypes.pythonapi.PyMem_GetAllocator(2, allocator)
            return allocator[1]
        def churn(count, size=400):
            for _ in range(count):
                scratch = b"s" * size
        ours = hook()
        early_peak = [b"p" * size for size in [400] * 200_000]
        tracemalloc.start()
        churn(100_000)
        tracemalloc.stop()
        churn(100_000)
        assert hook() != ours
        del early_peak
        kept = []
        for _ in range(150):
            churn(4000)
            kept.extend(b"k" * size for size in [400] * 1000)  # keeps
        assert hook() == ours
        pause()
    """
    assert jobs.ready(source, heap_jobs.python(version)).held("keeps") == pytest.approx(
        150_000 * 448, rel=0.3
    )


@pytest.mark.parametrize("allocator", ["", "malloc"])
def test_an_object_counts_once_however_it_came_by_its_size(jobs, allocator):
    source = """
        api = ctypes.pythonapi
        api.PyMem_Malloc.restype = api.PyMem_Calloc.restype = api.PyMem_Realloc.restype = pointer
        api.PyMem_Realloc.argtypes = pointer, size_t
        for _ in range(280_000):
            api.PyMem_Calloc(5, 100)  # zeroed
            api.PyMem_Realloc(api.PyMem_Malloc(20), 500)  # grown
            api.PyMem_Realloc(api.PyMem_Malloc(600), 500)  # shrunk
            api.PyMem_Malloc(513)  # large
        pause()
    """
    job = jobs.ready(source, env={"PYTHONMALLOC": allocator})
    assert [job.held(mark) for mark in ("zeroed", "grown", "shrunk", "large")] == [about(280_000 * 510)] * 4


def test_where_the_hooks_are_replaced_arenas_count_and_are_marked(jobs):
    source = "kept = [str(at) for at in range(1_000_000)]  # here\npause()"
    job = jobs.ready(source, env={"PYTHONMALLOC": "pymalloc"})
    assert sum(site.small_objects for site in job.sites("here")) == about(64_000_000)


def test_pythons_own_accounts_still_balance(jobs):
    job = jobs.start("""
        import tracemalloc
        for tracing in (False, True, False):
            tracemalloc.start() if tracing else tracemalloc.stop()
            before = sys.getallocatedblocks()
            kept = [b"k" * size for size in [400] * 100_000]
            assert abs(tracemalloc.get_traced_memory()[0] - tracing * 44_100_000) < 200_000
            del kept
            assert abs(sys.getallocatedblocks() - before) < 20
    """)
    job.finish()
