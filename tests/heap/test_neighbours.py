"""Beside other code that hooks the loader or the allocator, or that interrupts the sampler."""

import pytest

from tests.helpers import heap_jobs
from tests.helpers.heap_jobs import MIB, about, lasting_kinds

# As HAMi's does, it looks from its own place, and warns of and refuses an address that it has given before.
REFUSING_DLSYM = """
    #define _GNU_SOURCE
    #include <dlfcn.h>
    #include <unistd.h>
    void *dlsym(void *handle, const char *name) {
        static void *given[100];
        static int count;
        void *(*real)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34");
        void *found = real(handle, name);
        if (handle != RTLD_NEXT) return found;
        for (int at = 0; at < count; at++)
            if (given[at] == found) return (void)!write(2, "recursive dlsym\\n", 16), NULL;
        return given[count++] = found;
    }
"""


@pytest.mark.parametrize("order", ["{ours}:{theirs}", "{theirs}:{ours}"])
def test_a_dlsym_that_refuses_repeats(jobs, tmp_path, order):
    (tmp_path / "hook.c").write_text(REFUSING_DLSYM)
    theirs = heap_jobs.compile_c(tmp_path / "hook.so", "-shared", "-fPIC", tmp_path / "hook.c")
    source = """
        libc.aligned_alloc(64, 50 * MIB), libc.memalign(64, 50 * MIB)  # here
        libc.dlsym.restype = pointer
        assert libc.dlsym(pointer(-1), b"valloc")  # the job's own first look-up
        pause()
    """
    job = jobs.ready(source, env={"LD_PRELOAD": order.format(ours=jobs.library, theirs=theirs)})
    assert (job.held("here"), lasting_kinds(job.heap())) == (about(100 * MIB), [])
    job.finish()


UCX = """
    for size in [400] * {steady}:  # after which the object hooks are off
        scratch = b"s" * size
    ctypes.CDLL({ucs!r}, ctypes.RTLD_GLOBAL)
    ucm = ctypes.CDLL({ucm!r}, ctypes.RTLD_GLOBAL)
    VM_MAPPED_OR_UNMAPPED = 3 << 16
    assert not ucm.ucm_set_event_handler(VM_MAPPED_OR_UNMAPPED, 0, libc.getpid, None)
    kept = [bytearray(MIB) for _ in range(100)]  # here
    pause()
"""


@pytest.mark.parametrize("steady", [0, 200_000])
@pytest.mark.parametrize("mode", ["reloc", "bistro"])
def test_ucx_either_leaves_the_calls_to_the_sampler_or_is_noted(jobs, mode, steady):
    ucs, ucm = map(heap_jobs.system_library, ["libucs.so.0", "libucm.so.0"])
    job = jobs.ready(UCX.format(steady=steady, ucs=ucs, ucm=ucm), env={"UCX_MEM_MMAP_HOOK_MODE": mode})
    if mode == "reloc":
        assert lasting_kinds(job.heap()) == ["bypassed"]
    else:
        assert (job.held("here"), lasting_kinds(job.heap())) == (about(100 * MIB), [])
    job.finish()


def test_an_allocator_that_is_set_later_is_noted(jobs):
    job = jobs.ready("""
        raw = (pointer * 5)()
        ctypes.pythonapi.PyMem_GetAllocator(0, raw)
        # It is given the context, which is now a size, in place of the size.
        raw[0], raw[1] = 1 << 16, ctypes.cast(libc.__libc_malloc, pointer)
        kept = [None] * 3000
        ctypes.pythonapi.PyMem_SetAllocator(0, raw)
        for size in [400] * 8000:
            kept[0] = b"k" * size
        pause()
    """)
    assert lasting_kinds(job.heap()) == ["bypassed"]


@pytest.fixture
def interrupted(jobs, tmp_path):
    """Runs a function of handlers.c in a job, which then holds 100 MiB."""
    (tmp_path / "versions").write_text("GLIBC_2.17 { clock_gettime; };")
    flags = ["-shared", "-fPIC", "-pthread", f"-Wl,--version-script={tmp_path}/versions"]
    library = heap_jobs.compile_c(tmp_path / "handlers.so", *flags, heap_jobs.HERE / "handlers.c")
    source = "assert libc.{}() == 0\nkept = bytearray(100 * MIB)  # here\npause()"
    env = {"LD_PRELOAD": f"{jobs.library}:{library}"}
    return lambda name: jobs.ready(source.format(name), env=env)


@pytest.mark.parametrize("name", ["jump_out", "jump_out_and_let_another_thread_map"])
def test_a_handler_that_never_returns_stops_the_sampler_and_not_the_job(interrupted, name):
    job = interrupted(name)
    assert (job.heap().bytes, lasting_kinds(job.heap())) == (None, ["stood_down"])
    job.finish()


def test_a_handler_that_forks(interrupted):
    job = interrupted("fork_and_return")
    assert (job.held("here"), job.heap().bytes < 120 * MIB) == (about(100 * MIB), True)
    job.finish()
