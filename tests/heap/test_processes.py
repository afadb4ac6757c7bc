"""The sampler follows a job's processes, and the watcher reports each one's end once."""

import os

import pytest

from tachograph.heap import preload, proc
from tachograph.heap.file import HeapFile
from tachograph.heap.watcher import HeapWatcher, read_heaps
from tests.helpers import heap_jobs
from tests.helpers.heap_jobs import MIB, about, files_in


@pytest.mark.parametrize("name", ["3.10", "3.15"])
@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_inherited_memory_is_charged_once(jobs, method, name):
    job = jobs.start(
        f"""
        import multiprocessing
        inherited = []

        def work(pipe):
            inherited.clear()
            own = bytearray(60 * MIB)  # child
            pipe.send(os.getpid())
            pipe.recv()

        if __name__ == "__main__":
            inherited.append(bytearray(100 * MIB))  # parent
            ours, theirs = multiprocessing.Pipe()
            multiprocessing.get_context({method!r}).Process(target=work, args=(theirs,)).start()
            pause(ours.recv())
            ours.send(None)
        """,
        heap_jobs.python(name),
    )
    child = job.heap(*job.paused())
    assert (job.held("parent"), job.held("child")) == (about(100 * MIB), 0)
    assert (job.held("parent", child.sites), job.held("child", child.sites)) == (0, about(60 * MIB))
    assert child.forked == (method != "spawn")
    job.finish()


def test_a_clone_that_runs_no_fork_handler_leaves_the_parents_file_alone(jobs, awkward):
    job = jobs.start(f"""
        block = libc.malloc(50 * MIB)  # here
        pause(ctypes.CDLL({awkward!r}).free_in_bare_clone(pointer(block)))
    """)
    assert job.paused() == ["0"]
    assert job.held("here") == about(50 * MIB)
    assert job.heap().bytes < 80 * MIB


def test_exec_starts_the_heap_afresh(jobs):
    job = jobs.ready("""
        if len(sys.argv) == 1:
            kept = bytearray(100 * MIB)  # before
            pause()
            os.execv(sys.executable, [sys.executable, __file__, "again"])
        kept = bytearray(60 * MIB)  # after
        pause()
        os.execv("/bin/sh", ["sh", "-c", "echo ready; read line"])
    """)
    watcher = HeapWatcher(jobs.folder)
    [before] = watcher.poll()
    job.step()
    [after] = watcher.poll()
    assert (after.pid, after.start_time) == before[:2] == (job.pid, proc.start_time(job.pid))
    assert (job.held("before", after.sites), job.held("after", after.sites)) == (0, about(60 * MIB))
    job.step()
    job.kill()
    assert watcher.poll() == []


def test_exec_without_the_sampler_is_not_a_death(jobs):
    job = jobs.ready("""
        kept = bytearray(100 * MIB)
        os.execve("/bin/sh", ["sh", "-c", "echo ready; read line"], {})
    """)
    watcher = HeapWatcher(jobs.folder)
    assert watcher.poll() == []
    job.kill()
    assert (watcher.poll(), files_in(jobs.folder)) == ([], [])


def test_a_death_is_reported_once(jobs):
    job = jobs.ready("kept = bytearray(100 * MIB)  # here\npause()")
    watcher = HeapWatcher(jobs.folder, probes=100)
    [living] = watcher.poll()
    assert living.alive
    assert watcher.poll()[0] is living
    job.kill()
    assert job.held("here") == job.held("here") == about(100 * MIB)  # reading consumes nothing
    assert watcher.poll() == [living._replace(alive=False)]
    assert (watcher.poll(), files_in(jobs.folder)) == ([], [])


def test_small_sites_count_although_they_are_not_listed(jobs):
    job = jobs.ready("libc.malloc(90 * MIB)\nlibc.malloc(80 * MIB)\nlibc.malloc(70 * MIB)\npause()")
    [heap] = HeapWatcher(jobs.folder, max_sites=2).poll()
    assert [site.bytes for site in heap.sites] == [90 * MIB, 80 * MIB]
    assert heap.bytes == sum(site.bytes for site in job.heap().sites)


@pytest.mark.timeout(300)
def test_ten_thousand_children_leave_no_pile_and_the_largest_is_kept(jobs):
    job = jobs.ready("""
        for number in range(10_000):
            if not os.fork():
                libc.malloc((500 if number == 100 else 2) * MIB)
                os.kill(os.getpid(), 9)
            os.wait()
        pause()
    """)
    heaps = read_heaps(jobs.folder)
    assert len(heaps) == len(files_in(jobs.folder)) < 150
    assert max(heap.bytes for heap in heaps) == about(500 * MIB)
    assert job.heap().alive


def test_a_daemon_outlives_the_folder_and_stops_sampling(jobs):
    job = jobs.ready("""
        import subprocess
        pause()
        kept = [bytearray(MIB) for _ in range(100)]
        if not os.fork():
            os._exit(len(bytearray(10 * MIB)) != 10 * MIB)
        pause(os.wait()[1], subprocess.call([sys.executable, "-c", "bytearray(10_000_000)"]))
    """)
    [path] = files_in(jobs.folder)
    with HeapFile(str(path)) as file:
        preload.remove(jobs.folder)
        before = file.header().live_bytes
        assert job.step() == ["0", "0"]
        assert file.header().live_bytes < before + 3 * MIB
    job.finish()
    assert not os.path.exists(jobs.folder)
