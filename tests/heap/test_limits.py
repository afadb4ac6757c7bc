"""When tables, disks or descriptors run out, the job carries on and the reader is told."""

import os
import re
import resource
from pathlib import Path

import pytest

from tachograph.heap import preload
from tachograph.heap.watcher import HeapWatcher, read_heaps
from tests.helpers import needs
from tests.helpers.heap_jobs import MIB, about, files_in, lasting_kinds


def on_small_disk(jobs, source, size):
    """Returns the job, and its state folder as seen from here."""
    needs.root()
    mount = f'cd {jobs.folder} && mount -t tmpfs -o size={size} none "$PWD" && cp budget "$PWD" && exec "$@"'
    job = jobs.ready(source, launcher=[needs.program("unshare"), "--mount", "sh", "-c", mount, "sh"])
    return job, f"/proc/{job.pid}/root{jobs.folder}"


def test_a_nearly_full_disk_is_left_to_the_job(jobs):
    job, folder = on_small_disk(jobs, "kept = bytearray(50 * MIB); pause()", "8m")
    [heap] = read_heaps(folder)
    assert (heap.pid, heap.alive, heap.bytes, lasting_kinds(heap)) == (job.pid, True, None, ["stood_down"])
    assert "No space left" in heap.notes[0].text
    assert os.statvfs(folder).f_bfree == os.statvfs(folder).f_blocks - 1  # the budget
    job.finish()


def test_a_disk_that_fills_later_is_noted_and_the_total_holds(jobs):
    source = f"""
        import tempfile, time
        # It has no name, or it would count as one of the sampler's files.
        filler = tempfile.TemporaryFile(buffering=0, dir=os.environ[{preload.FOLDER_VARIABLE!r}])
        filler.write(bytes(80 * MIB))
        for number in range(2000):
            exec(compile("libc.malloc(MIB)", str(number), "exec"))  # here
            if number % 400 == 0: time.sleep(0.15)  # long enough for the sampler to try the disk again
        pause()
    """
    job, folder = on_small_disk(jobs, source, "72m")
    assert os.statvfs(folder).f_bavail == 0
    [heap] = read_heaps(folder)
    assert (heap.bytes, lasting_kinds(heap)) == (pytest.approx(2000 * MIB, rel=0.01), ["no_room"])
    job.finish()


def test_a_file_size_limit_raises_no_signal(jobs):
    job = jobs.ready(
        "kept = bytearray(50 * MIB); pause()",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1024, 1024)),
    )
    watcher = HeapWatcher(jobs.folder)
    assert "File too large" in watcher.poll()[0].notes[0].text
    job.finish()
    assert [heap.alive for heap in watcher.poll()] == [False]
    assert files_in(jobs.folder) == []


def test_sampling_starts_once_descriptors_are_free_again(jobs):
    job = jobs.start("""
        import resource
        if os.fork():
            os._exit(os.wait()[1])
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
        libc.malloc(10 * MIB)
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        libc.malloc(50 * MIB)  # here
        pause(os.getpid())
    """)
    assert job.held("here", job.heap(*job.paused()).sites) == about(50 * MIB)


def test_passing_sites_never_fill_the_table(jobs):
    job = jobs.ready("""
        libc.malloc(100 * MIB)  # early
        def left(path): branch(path)
        def right(path): branch(path)
        def branch(path):
            (left if path & 1 else right)(path >> 1) if path > 1 else libc.free(libc.malloc(MIB))
        for path in range(30_000):
            branch(path)
        libc.malloc(200 * MIB)  # late
        pause()
    """)
    assert (job.held("early"), job.held("late"), lasting_kinds(job.heap())) == (
        about(100 * MIB),
        about(200 * MIB),
        [],
    )


def test_with_every_table_full_totals_hold_and_memory_is_bounded(jobs):
    job = jobs.ready("""
        def grow():
            for _ in range(50_000):
                libc.mmap(None, MIB, 3, 0x22, -1, 0)  # many
        early = libc.malloc(100 * MIB)  # early
        grow()
        lines = "libc.free(libc.malloc(MIB))\\n" * 400
        for number in range(75):
            exec(compile(lines, str(number), "exec"))
        for number in range(10_000):
            exec(compile("libc.malloc(4 * MIB)", f"{number:200}", "exec"))
        libc.free(early)
        pause()
    """)
    heap = job.heap()
    assert lasting_kinds(heap) == ["tables_full", "thinned"]
    assert (job.held("many"), heap.bytes) == (about(50_000 * MIB), about(90_000 * MIB))
    assert job.held("early") < MIB
    assert 2 * MIB < sampler_resident(job.pid) <= 4 * MIB


def sampler_resident(pid):
    """The heap file, the library, and the zeroed data that follows the library."""
    mappings = re.findall(
        r"^\w+-\w+ (.*)\n(?:.*\n)*?Rss: +(\d+)", Path(f"/proc/{pid}/smaps").read_text(), re.M
    )
    ours = [index for index, (name, _) in enumerate(mappings) if "libtacho" in name]
    ours.append(ours[-1] + 1)
    ours += [index for index, (name, _) in enumerate(mappings) if name.endswith(".heap")]
    return sum(int(mappings[index][1]) for index in ours) * 1024
