"""It never harms the job."""

import random
import re
import subprocess
import time

import pytest

from tachograph.heap import preload
from tachograph.heap.retention import allocator_retention
from tachograph.heap.watcher import HeapWatcher, read_heaps
from tests.helpers import heap_jobs, needs
from tests.helpers.heap_jobs import MIB, about, files_in

STRESS = """
    import threading, time, warnings
    warnings.simplefilter("ignore")
    awkward = ctypes.CDLL({awkward!r})
    def work(seed):
        for turn in range(10):
            awkward.churn(seed + turn * 8, 1000)  # churn
    threads = [threading.Thread(target=work, args=(seed,)) for seed in range(6)]
    awkward.map_in_signal_handlers(1000)
    for thread in threads:
        thread.start()
    for seed in range({forks}):
        if not os.fork():
            awkward.churn(seed, 200)
            os._exit(0)
        assert os.wait()[1] == 0
    for thread in threads:
        thread.join()
        while os.path.exists(f"/proc/self/task/{{thread.native_id}}"):  # it still frees after the join
            time.sleep(0.001)
    awkward.map_in_signal_handlers(0)
    pause()
"""


def check_stress(job):
    """The job survived, and every sample was matched with its free."""
    heap = job.heap()
    assert [site for site in heap.sites if site.library == "libawkward.so"] == []
    assert heap.bytes == sum(site.bytes for site in heap.sites) > 0
    assert heap.notes == ()
    job.finish()


@pytest.mark.parametrize("name", heap_jobs.VERSIONS)
def test_threads_forks_and_signals(jobs, awkward, name):
    check_stress(jobs.ready(STRESS.format(awkward=awkward, forks=40), heap_jobs.python(name)))


@pytest.mark.parametrize("allocator", ["libjemalloc.so.2", "libtcmalloc_minimal.so.4"])
def test_chains_to_a_preloaded_allocator(jobs, awkward, allocator):
    env, folder = preload.prepare({**jobs.env, "LD_PRELOAD": heap_jobs.system_library(allocator)})
    preload.remove(folder)
    env = {"LD_PRELOAD": env["LD_PRELOAD"]}
    job = jobs.start(
        """
        blocks = [libc.malloc(50_000) for _ in range(4000)]  # here
        pause(libc.malloc_usable_size(pointer(blocks[0])))
        """,
        env=env,
    )
    assert job.paused() == ["57344"]  # their size class; glibc would say 50008
    assert job.heap().bytes == about(job.held("here")) == about(200e6)
    assert allocator_retention(jobs.folder, job.pid) is None
    check_stress(jobs.ready(STRESS.format(awkward=awkward, forks=20), env=env))


@pytest.mark.parametrize("allocator", ["libjemalloc.so.2", "libtcmalloc_minimal.so.4"])
def test_an_allocator_put_ahead_of_the_sampler(jobs, allocator):
    env = {"LD_PRELOAD": f"{heap_jobs.system_library(allocator)}:{jobs.library}"}
    job = jobs.ready("kept = bytearray(100 * MIB)  # here\npause()", env=env)
    assert all(site.arena for site in job.sites("here") if site.newest)
    assert [note.kind for note in job.heap().notes] == ["bypassed"]
    job.finish()


@pytest.mark.parametrize("name", heap_jobs.VERSIONS)
def test_shutdown_while_daemon_threads_allocate(jobs, awkward, name):
    source = f"""
        import threading
        awkward, deep = ctypes.CDLL({awkward!r}), threading.Semaphore(0)
        def descend(depth):
            descend(depth - 1) if depth else (deep.release(), awkward.churn(1, 10**9))
        for _ in range(4):
            threading.Thread(target=descend, args=(800,), daemon=True).start()
            deep.acquire()
        print("done")
    """
    for _ in range(8):
        assert jobs.start(source, heap_jobs.python(name)).finish() == "done\n"


def test_a_kill_at_any_instant_leaves_a_readable_file(jobs, awkward):
    source = f"""
        import signal, threading
        signal.alarm(300)
        awkward = ctypes.CDLL({awkward!r})
        libc.malloc(100 * MIB)  # steady
        threading.Thread(target=awkward.churn, args=(1, 10**9)).start()
        print("ready", flush=True)
        for number in range(10**9):
            name = str(number % 3000)  # too few to fill a table, however late the kill
            exec(compile("bytearray(MIB)", name, "exec"))
    """
    chance, watcher = random.Random(1), HeapWatcher(jobs.folder)
    for _ in range(40):
        job = jobs.ready(source)
        for _ in range(2):
            time.sleep(chance.random() / 40)
            assert [heap.notes for heap in watcher.poll()] == [()]
        time.sleep(chance.random() / 100)
        job.kill()
        everything = job.heap()
        [final] = watcher.poll()
        assert (final.alive, final.notes, everything.notes) == (False, (), ())
        assert job.held("steady", final.sites) == about(100 * MIB)


def test_a_kill_during_start_up_is_not_called_damage(jobs):
    chance, watcher = random.Random(1), HeapWatcher(jobs.folder)
    for _ in range(100):
        job = jobs.start("pause()")
        time.sleep(chance.random() / 200)
        job.kill()
        assert [heap for heap in watcher.poll() if heap.alive or heap.notes] == []
    assert files_in(jobs.folder) == []


def test_the_sampler_is_clean_under_sanitizers(jobs, awkward, tmp_path):
    """The hooks get no address checks, since they run before the sanitizer's runtime has started."""
    objects = []
    for source in (heap_jobs.PACKAGE / "native").glob("*.c"):
        checks = "undefined" if source.stem in ("hooks", "next", "poisson") else "address,undefined"
        flags = [f"-fsanitize={checks}", "-fno-sanitize-recover=all", "-fno-builtin", "-fPIC", "-g", "-c"]
        objects.append(heap_jobs.compile_c(tmp_path / f"{source.stem}.o", *flags, source))
    library = heap_jobs.compile_c(
        tmp_path / "checked.so", "-shared", "-fsanitize=address,undefined", *objects
    )
    runtime = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()
    env = {"LD_PRELOAD": f"{library}:{runtime}", "ASAN_OPTIONS": "detect_leaks=0", "PYTHONMALLOC": "malloc"}
    # The sanitizer's own allocator is not safe to fork under threads.
    check_stress(jobs.ready(STRESS.format(awkward=awkward, forks=0), env=env))
    overflowing = f"""
        import json, argparse, asyncio
        for number in range(9000):
            name = "é" * (number % 900) + str(number)
            exec(compile("libc.mmap(None, MIB, 3, 0x4022, -1, 0)", name, "exec"))
        for _ in range(40_000):
            libc.mmap(None, MIB, 3, 0x4022, -1, 0)
        if not os.fork():
            ctypes.CDLL({awkward!r}).churn(1, 1000)
            os._exit(0)
        pause(os.wait()[1])
    """
    job = jobs.start(overflowing, env=env)
    assert job.paused() == ["0"]
    assert {note.kind for note in job.heap().notes} == {"tables_full", "thinned"}
    job.finish()


PLAIN_PROGRAM = """
    #include <dlfcn.h>
    #include <stdio.h>
    #include <stdlib.h>
    #ifdef OWN_DEFAULTS
    const char *__asan_default_options(void) { return "detect_leaks=0"; }
    #endif
    int main(void) {
        void *aligned;
        if (dlerror() || posix_memalign(&aligned, 64, 1 << 22)) return 1;
        free(aligned);
        free(realloc(calloc(1, 1 << 24), 1 << 25));
        free(aligned_alloc(64, 1 << 22));
        puts("fine");
    }
"""


@pytest.mark.parametrize(
    ("compiler", "flags"),
    [
        ("gcc", []),
        ("musl-gcc", []),
        ("gcc", ["-static"]),
        ("gcc", ["-fsanitize=address"]),
        ("gcc", ["-fsanitize=address", "-static-libasan"]),
        ("gcc", ["-fsanitize=address", "-DOWN_DEFAULTS", "-rdynamic"]),
        ("gcc", ["-fsanitize=leak"]),
        ("gcc", ["-fsanitize=thread"]),
    ],
    ids=str,
)
def test_other_programs_run_as_before(jobs, tmp_path, compiler, flags):
    source = tmp_path / "plain.c"
    source.write_text(PLAIN_PROGRAM)
    program = heap_jobs.compile_c(tmp_path / "plain", "-fno-builtin", *flags, source, compiler=compiler)
    # Older sanitizers can't cope with the widest address randomisation.
    command = ["sh", "-c", f"setarch -R {program} | cat"]
    done = subprocess.run(command, env=jobs.env, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "fine\n", "")
    assert files_in(jobs.folder) == []


def test_a_python_that_preloads_a_sanitizer_by_itself(jobs):
    runtime = subprocess.check_output(
        [needs.program("gcc"), "-print-file-name=libasan.so"], text=True
    ).strip()
    env = {"LD_PRELOAD": f"{runtime}:{jobs.library}", "ASAN_OPTIONS": "detect_leaks=0"}
    assert jobs.start("print(len(bytearray(MIB)))", env=env).finish() == f"{MIB}\n"
    assert files_in(jobs.folder) == []


def test_a_library_that_allocates_inside_dlsym(jobs, tmp_path):
    """Old glibc does so, and so do the libraries that share out GPUs by hooking it."""
    source = tmp_path / "hook.c"
    source.write_text("""
        #define _GNU_SOURCE
        #include <dlfcn.h>
        #include <stdlib.h>
        #include <string.h>
        static char *kept;
        void *dlsym(void *handle, const char *name) {
            kept = kept ? realloc(kept, 64) : strcpy(calloc(1, 8), "intact");
            if (strcmp(kept, "intact")) abort();
            free(malloc(100));
            void *(*real)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34");
            return real(handle, name);
        }
    """)
    hook = heap_jobs.compile_c(tmp_path / "hook.so", "-shared", "-fPIC", "-fno-builtin", source)
    job = jobs.ready("libc.malloc(50 * MIB)  # here\npause()", env={"LD_PRELOAD": f"{jobs.library}:{hook}"})
    assert job.held("here") == about(50 * MIB)
    job.finish()


@pytest.mark.parametrize("architecture", ["x86_64", "aarch64"])
def test_needs_nothing_newer_than_glibc_2_17(architecture):
    library = heap_jobs.PACKAGE / f"lib/sampler-{architecture}.so"
    facts = subprocess.check_output([needs.program("readelf"), "-dV", library], text=True)
    assert max(int(minor) for minor in re.findall(r"GLIBC_2\.(\d+)", facts)) <= 17
    assert set(re.findall(r"Shared library: \[(.*)]", facts)) <= {
        "libc.so.6",
        "libdl.so.2",
        "libpthread.so.0",
    }


def test_the_job_sees_no_descriptor_thread_or_blocked_signal(jobs):
    source = """
        import signal
        kept = bytearray(10 * MIB)
        print(os.listdir("/proc/self/fd"), len(os.listdir("/proc/self/task")), signal.pthread_sigmask(0, []))
    """
    assert jobs.start(source).finish() == jobs.start(source, env={"LD_PRELOAD": ""}).finish()
    assert len(read_heaps(jobs.folder)) == 1


def test_a_child_that_changes_user(jobs):
    needs.root()
    source = f"""
        import subprocess
        code = "print('libtacho' in open('/proc/self/maps').read(), len(bytearray(5_000_000)))"
        subprocess.run([{heap_jobs.python("debian")!r}, "-c", code], user=65534, cwd="/", check=True)
    """
    assert jobs.start(source).finish() == "True 5000000\n"
