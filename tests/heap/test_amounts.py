"""What is counted, how closely, and how much of it is resident."""

import time
from pathlib import Path

import pytest

from tachograph.heap.file import HeapFile
from tachograph.heap.retention import allocator_retention
from tachograph.heap.watcher import HeapWatcher, ProcessHeapReader
from tests.helpers import heap_jobs
from tests.helpers.heap_jobs import MIB, about


@pytest.mark.parametrize("seed", ["1", "2", "3"])
def test_100_mib_is_measured_within_20_percent_at_any_block_size(jobs, awkward, seed):
    sizes = [200, 4096, 100_000, 300_000, 1_000_000, 5 * MIB]
    lines = [f"awkward.hold_many({100 * MIB // size}, {size})  # {size}" for size in sizes]
    source = "\n".join([f"awkward = ctypes.CDLL({awkward!r})", *lines, "pause()"])
    job = jobs.ready(source, env={"TACHO_HEAP_SEED": seed})
    for size in sizes:
        [site] = [site for site in job.sites(size) if site.library == "libawkward.so"]
        assert (site.bytes, site.blocks) == (about(100 * MIB), about(100 * MIB // size))


@pytest.mark.parametrize("size", [100_000, 260_000, 900_000])
def test_the_estimate_has_no_bias(jobs, size):
    job = jobs.ready(f"""
        for _ in range(20_000):
            libc.malloc({size})  # here
        pause()
    """)
    assert job.held("here") == pytest.approx(20_000 * size, rel=0.03)


def test_the_whole_malloc_family_counts_until_freed(jobs):
    job = jobs.ready("""
        aligned = pointer()
        libc.posix_memalign(ctypes.byref(aligned), 64, 5 * MIB)  # 5
        blocks = [aligned]
        blocks += [libc.malloc(6 * MIB)]  # 6
        blocks += [libc.calloc(7, MIB)]  # 7
        blocks += [libc.memalign(64, 8 * MIB)]  # 8
        blocks += [libc.aligned_alloc(64, 9 * MIB)]  # 9
        blocks += [libc.valloc(10 * MIB)]  # 10
        small = libc.malloc(2 * MIB)  # 0
        blocks += [libc.realloc(small, 40 * MIB)]  # 40
        assert not libc.realloc(blocks[1], 1 << 46) and ctypes.get_errno() == 12
        assert not libc.calloc(1 << 62, 8) and not libc.malloc(2**64 - 1)
        pause()
        for block in blocks:
            libc.free(block)
        pause()
    """)
    marks = [0, 5, 6, 7, 8, 9, 10, 40]
    assert [round(job.held(mark) / MIB) for mark in marks] == marks
    job.step()
    assert job.heap().bytes < 20 * MIB
    assert [round(job.held(mark) / MIB) for mark in marks] == [0] * len(marks)


def test_a_block_that_is_freed_during_a_read_is_not_in_the_total(jobs):
    job = jobs.ready("""
        block = libc.malloc(50 * MIB)
        pause()
        libc.free(block)
        pause()
    """)
    [path] = Path(jobs.folder).glob("*.heap")
    with HeapFile(str(path)) as file:
        header = file.header()
        job.step()
        reader = ProcessHeapReader(job.pid, 0, header)
        reader.refresh(file, header, MIB, 10)
    assert header.live_bytes > 50 * MIB and reader.heap(header, True).bytes < 20 * MIB


def test_mappings_can_be_cut_covered_and_moved(jobs):
    job = jobs.ready("""
        import tempfile
        def mapped_file():
            file = tempfile.TemporaryFile()
            file.truncate(100 * MIB)
            return libc.mmap(None, 4096, 3, 1, file.fileno(), 0)
        cut = libc.mmap(None, 100 * MIB, 3, 0x22, -1, 0)  # cut
        libc.munmap(cut, 10 * MIB), libc.munmap(cut + 40 * MIB, 20 * MIB)
        libc.munmap(cut + 95 * MIB, 5 * MIB)
        libc.munmap(cut + 20 * MIB + 1, MIB)
        covered = libc.mmap(None, 100 * MIB, 3, 0x22, -1, 0)  # covered
        libc.mmap(covered + 10 * MIB, 30 * MIB, 0, 0x32, -1, 0)  # reserved
        libc.mmap(None, 100 * MIB, 3, 0x20022, -1, 0)  # stack
        first = libc.mmap(None, 10 * MIB, 3, 0x22, -1, 0)  # first
        grown = libc.mremap(first, 10 * MIB, 50 * MIB, 1)  # grown
        libc.mremap(grown, 50 * MIB, 1 << 60, 1)
        libc.mremap(libc.mmap(None, 4096, 3, 0x22, -1, 0), 4096, 60 * MIB, 1)  # grown from a page
        libc.mremap(mapped_file(), 4096, 100 * MIB, 1)  # file
        pause()
    """)
    expected = {"cut": 65, "covered": 70, "reserved": 0, "stack": 0, "first": 0, "grown": 50}
    expected |= {"grown from a page": 60, "file": 0}
    assert {mark: round(job.held(mark) / MIB) for mark in expected} == expected


def test_arrays_and_tensors(jobs):
    job = jobs.ready("""
        import numpy, torch
        arrays = [numpy.ones(10_000) for _ in range(1500)]  # arrays
        tensors = [torch.ones(20_000) for _ in range(1500)]  # tensors
        pause()
    """)
    assert (job.held("arrays"), job.held("tensors")) == (about(120e6), about(120e6))


@pytest.mark.parametrize(
    ("library", "allocation"),
    [
        ("_polars_runtime", "import polars; kept = polars.int_range(20_000_000, eager=True) * 2"),
        ("libarrow", "import pyarrow; kept = pyarrow.repeat(7, 20_000_000)"),
    ],
)
def test_a_private_allocator_shows_as_its_librarys_arenas(jobs, library, allocation):
    heap = jobs.ready(f"{allocation}; pause()").heap()
    top = max(heap.sites, key=lambda site: site.resident or 0)
    assert top.arena
    assert top.library.startswith(library)
    assert top.resident > 120e6


def resident(job, mark, sites=None):
    return sum(site.resident for site in job.sites(mark, sites))


def test_only_touched_memory_is_resident(jobs):
    job = jobs.ready("""
        import numpy
        untouched = numpy.empty(400 * MIB, "u1")  # untouched
        pieces = [libc.malloc(300_000) for _ in range(1000)]  # untouched pieces
        read = numpy.zeros(400 * MIB, "u1")  # only read
        read.max()
        half = numpy.empty(200 * MIB, "u1")  # half
        half[: 100 * MIB] = 1
        full = numpy.ones(100 * MIB, "u1")  # full
        mixed = [numpy.empty(size * MIB, "u1") for size in [500] + [2] * 50]  # mixed
        for block in mixed[1:]:
            block[:] = 1
        pause()
    """)
    sites = job.heap().sites
    for mark in "untouched", "untouched pieces", "only read":
        assert resident(job, mark, sites) < 0.1 * job.held(mark, sites), mark
    for mark in "half", "full", "mixed":
        assert resident(job, mark, sites) == about(100 * MIB), mark


def test_memory_shared_with_a_forked_child_is_still_resident(jobs):
    job = jobs.ready("""
        kept = bytearray(b"x") * (100 * MIB)  # here
        os.wait() if os.fork() else pause()
    """)
    assert resident(job, "here") == about(100 * MIB)


def latest_to_allocate(heap):
    return max((site for site in heap.sites if site.newest), key=lambda site: site.newest.time)


def test_residency_follows_touching_and_outlasts_the_process(jobs):
    job = jobs.ready("""
        block = libc.malloc(200 * MIB)  # steady
        pause()
        ctypes.memset(block, 1, 200 * MIB)
        pause()
        libc.malloc(300 * MIB)  # spike
        pause()
    """)
    watcher = HeapWatcher(jobs.folder)
    assert resident(job, "steady", watcher.poll()[0].sites) < 10 * MIB
    job.step()
    assert resident(job, "steady", watcher.poll()[0].sites) == about(200 * MIB)
    before = time.clock_gettime(time.CLOCK_BOOTTIME)
    job.step()
    job.kill()
    [final] = watcher.poll()
    assert resident(job, "steady", final.sites) == about(200 * MIB)
    spike = latest_to_allocate(final)
    assert spike in job.sites("spike", final.sites)
    assert (spike.resident, spike.newest.size) == (None, 300 * MIB)
    assert before < spike.newest.time < time.clock_gettime(time.CLOCK_BOOTTIME)


def test_an_allocation_that_never_returned_is_recorded(jobs, tmp_path):
    source = tmp_path / "fatal.c"
    source.write_text("""
        #include <signal.h>
        #include <stddef.h>
        void *__libc_calloc(size_t, size_t);
        void *calloc(size_t count, size_t size) {
            if (count == 333) raise(SIGKILL);
            return __libc_calloc(count, size);
        }
    """)
    fatal = heap_jobs.compile_c(tmp_path / "fatal.so", "-shared", "-fPIC", source)
    job = jobs.start("libc.calloc(333, MIB)  # here", env={"LD_PRELOAD": f"{jobs.library}:{fatal}"})
    assert job.wait() == -9
    assert latest_to_allocate(job.heap()) in job.sites("here")
    assert job.held("here") == about(333 * MIB)


@pytest.mark.parametrize("where", ["work()", "threading.Thread(target=work).start()"])
def test_memory_that_glibc_keeps_after_free(jobs, awkward, where):
    job = jobs.ready(f"""
        import threading
        awkward = ctypes.CDLL({awkward!r})
        awkward.hold_many.restype = pointer
        def work():
            blocks = awkward.hold_many(200 * 1024, 1024)
            pause()
            awkward.release_many(pointer(blocks), 100)
            pause()
        {where}
    """)
    assert allocator_retention(jobs.folder, job.pid) < 30 * MIB
    job.step()
    assert allocator_retention(jobs.folder, job.pid) == about(200 * MIB)
    job.kill()
    assert allocator_retention(jobs.folder, job.pid) is None


def test_every_site_is_measured_in_turn_while_large_ones_keep_changing(jobs):
    small = "\n".join(["libc.malloc(2 * MIB)"] * 10)
    job = jobs.ready(f"{small}\nfor _ in range(11):\n" + "    libc.malloc(500 * MIB)\n" * 4 + "    pause()")
    watcher = HeapWatcher(jobs.folder, min_bytes=2 * MIB, probes=4)
    unmeasured = []
    for _ in range(10):
        unmeasured.append(sum(site.resident is None for site in watcher.poll()[0].sites))
        job.step()
    assert unmeasured[0] >= 10
    assert unmeasured[-1] == 0
