"""The heap files take little of the job's memory and disk, and the run's budget bounds them."""

from contextlib import closing

import pytest

from tachograph.heap import budget, places
from tachograph.heap.retention import allocator_retention
from tachograph.heap.watcher import HeapWatcher, read_heaps
from tachograph.record.events import HeapNoted
from tests.helpers import heap_jobs
from tests.helpers.command import python
from tests.helpers.heap_jobs import MIB, about, files_in, lasting_kinds
from tests.rigs import release

KIB = 1024
# start(count) forks workers that each take a sample and stay. stop() ends them.
WORKERS = """
        import os
        (started, tell), (release, hold) = os.pipe(), os.pipe()
        def start(count, work=lambda: bytes(1 << 21)):
            for _ in range(count):
                if not os.fork():
                    os.close(hold)
                    kept = work()
                    os.write(tell, b".")
                    os._exit(len(os.read(release, 1)))
                os.read(started, 1)
        def stop(count):
            os.close(hold)
            assert [os.wait()[1] for _ in range(count)] == [0] * count
"""


@pytest.fixture
def tight(tmp_path):
    """Jobs whose budget is 512 KiB."""
    with closing(heap_jobs.Jobs(tmp_path, memory_limit=32 * MIB)) as jobs:
        yield jobs


@pytest.fixture
def on_tmpfs(tacho, confine, tmp_path):
    """Gives the prefix under which the state folder is on a tmpfs of that size, which is $SCRATCH."""
    tacho.env[places.SCRATCH_VARIABLE] = str(tmp_path / "scratch")
    return lambda size: confine(scratch=size)


def test_small_workers_fit_their_memory_limit_with_the_files_on_tmpfs(tacho, on_tmpfs, tmp_path):
    job = python(WORKERS + "        start(64); stop(64)")
    done = tacho.run(job, "--memory", "160Mi", within=on_tmpfs("2Gi"))
    assert (done.returncode, tacho.why()["cause"]) == (0, "ok"), done.stderr
    assert tacho.started()["heap_folder"].startswith(f"{tmp_path}/scratch/")
    assert tacho.started()["heap_budget"] == 160 * MIB // 64
    assert not tacho.recordings()[0].has(HeapNoted)


def test_a_pools_checkpoint_fits_a_small_disk(tacho, on_tmpfs):
    job = python("""
        import multiprocessing, os
        ready = multiprocessing.Semaphore(0)
        def prepare():
            bytes(1 << 21), ready.release()
        with multiprocessing.get_context("fork").Pool(64, prepare):
            [ready.acquire() for _ in range(64)]
            with open(os.environ["SCRATCH"] + "/checkpoint", "wb") as checkpoint:
                os.posix_fallocate(checkpoint.fileno(), 0, 295 << 20)
    """)
    done = tacho.run(job, within=on_tmpfs("300Mi"))
    assert done.returncode == 0, done.stderr
    assert tacho.started()["heap_budget"] == 300 * MIB // 64


def test_a_thousand_workers_take_a_page_each(jobs):
    job = jobs.ready(WORKERS + "        start(1000); pause(); stop(1000)")
    heaps = HeapWatcher(jobs.folder).poll()
    assert sum(heap.bytes >= 2 * MIB for heap in heaps) >= 1000
    assert places.footprint(jobs.folder) < 1000 * 6 * KIB
    job.finish()


def test_a_workers_start_does_not_grow_with_their_number(jobs, tmp_path):
    def calls_each(count):
        source = WORKERS + f"        start({count}); stop({count})"
        return heap_jobs.count_calls(jobs, source, tmp_path) / count

    assert calls_each(160) < 1.2 * calls_each(40)


def test_a_file_grows_with_what_is_held_and_not_with_what_has_passed(jobs):
    job = jobs.ready("""
        def left(path): branch(path)
        def right(path): branch(path)
        def branch(path):
            if path > 1:
                return (left if path & 1 else right)(path >> 1)
            libc.free(libc.malloc(MIB))
            sum(range(200_000))  # the job's own work, so that the sampler has time to spare
        for path in range(600):
            branch(path)
        pause()
        for _ in range(10_000):
            libc.malloc(MIB)
        pause()
    """)
    passed = places.footprint(jobs.folder)
    job.step()
    assert passed < 80 * KIB
    assert 10_000 * 34 < places.footprint(jobs.folder) - passed < 10_000 * 34 * 2 + 160 * KIB


def test_small_workers_leave_room_for_the_process_that_matters(tight):
    job = tight.start(
        WORKERS
        + """
        def leak():
            return [libc.malloc(MIB) for _ in range(300)]  # late worker
        start(150)
        start(1, leak)
        libc.malloc(200 * MIB)  # parent
        pause()
        stop(151)
        """
    )
    job.paused()
    heaps = read_heaps(tight.folder)
    sites = [site for heap in heaps for site in heap.sites]
    assert (job.held("late worker", sites), job.held("parent", sites)) == (about(300 * MIB), about(200 * MIB))
    assert {kind for heap in heaps if heap.bytes is None for kind in lasting_kinds(heap)} == {"over_budget"}
    assert places.footprint(tight.folder) <= budget.of(tight.folder) == 512 * KIB
    assert len(files_in(tight.folder)) < 140
    job.finish()


def test_over_the_budget_totals_and_known_lines_stay_right(tight):
    job = tight.ready("""
        for count in 1, 9999:
            for _ in range(count):
                libc.mmap(None, MIB, 3, 0x4022, -1, 0)  # known
            for number in range(3000 if count == 1 else 0):
                exec(compile("libc.malloc(MIB)", f"{number:200}", "exec"))
        pause()
    """)
    heap = job.heap()
    assert lasting_kinds(heap) == ["over_budget"]
    assert (job.held("known"), heap.bytes) == pytest.approx((10_000 * MIB, 13_000 * MIB), rel=0.01)
    assert places.footprint(tight.folder) <= 512 * KIB
    job.finish()


def test_the_dead_give_their_room_back(tight):
    job = tight.ready("""
        for number in range(400):
            if not os.fork():
                os._exit(not libc.malloc(2 * MIB))
            os.wait()
        pause()
    """)
    assert [lasting_kinds(heap) for heap in read_heaps(tight.folder) if heap.notes] == []
    assert places.footprint(tight.folder) <= 256 * KIB
    job.finish()


def test_the_record_says_that_the_budget_ran_out(tacho, on_tmpfs):
    done = tacho.run(python(WORKERS + "        start(450); stop(450)"), within=on_tmpfs("130Mi"))
    assert done.returncode == 0, done.stderr
    assert tacho.recordings()[0].first(HeapNoted).topic == "over_budget"


def test_a_job_that_the_release_started_is_read_as_before(jobs, tmp_path):
    (tmp_path / "release").mkdir()
    release.unpack(tmp_path / "release")
    [library] = (tmp_path / "release").glob("src/tachograph/heap/lib/*.so")
    source = """
        kept = [b"k" * size for size in [100_000] * 1000]  # here
        untouched = libc.malloc(200 * MIB)  # untouched
        pause()
    """
    job = jobs.ready(source, env={"LD_PRELOAD": str(library)})
    [path] = files_in(jobs.folder)
    assert path.read_bytes().startswith(b"TCHHEAP1")
    assert sum(site.resident for site in job.sites("here")) == about(100e6)
    assert max(job.sites("untouched"), key=lambda site: site.bytes).newest.size == 200 * MIB
    assert allocator_retention(jobs.folder, job.pid) < 30 * MIB
    job.kill()
    assert (job.heap().alive, job.held("here")) == (False, about(100e6))
