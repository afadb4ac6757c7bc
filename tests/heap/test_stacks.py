"""Each sample names the right Python line, in every interpreter."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from tachograph.record.frames import OMITTED
from tests.helpers import heap_jobs, needs
from tests.helpers.heap_jobs import MIB, about

KNOWN = [*heap_jobs.VERSIONS, *(f"{version}-pyenv" for version in heap_jobs.VERSIONS[:4]), "debian"]

EVERY_WAY = """
    import asyncio, mmap, threading

    class Model:
        def __init__(self):
            self.weights = bytearray(30 * MIB)  # init

    def batches():
        yield bytearray(31 * MIB)  # generator

    async def fetch():
        await asyncio.sleep(0)
        return bytearray(32 * MIB)  # coroutine

    def work():
        kept.append(bytearray(33 * MIB))  # thread

    def main():
        kept.append(Model())  # caller
        kept.extend(batches())
        kept.append(asyncio.run(fetch()))
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
        libc.malloc(34 * MIB)  # without the GIL
        kept.append(mmap.mmap(-1, 35 * MIB))  # mmap
        chain = None
        for _ in range(MIB):
            chain = (chain, None, None, None, None, None, None, None, None, None, None)  # objects
        pause(sys.getsizeof(chain))

    kept = []
    main()  # top
"""


def check_every_way(job):
    [object_size] = job.paused()
    sites = job.heap().sites
    marks = ["init", "generator", "coroutine", "thread", "without the GIL", "mmap"]
    assert [round(job.held(mark, sites) / MIB) for mark in marks] == [30, 31, 32, 33, 34, 35]
    assert job.held("objects", sites) == about(int(object_size) * MIB)
    assert [(frame.line, frame.function) for frame in job.sites("init", sites)[0].stack] == [
        (job.line("init"), "__init__"),
        (job.line("caller"), "main"),
        (job.line("top"), "<module>"),
    ]
    assert not any(site.arena for site in sites)
    assert job.heap().notes == ()


@pytest.mark.parametrize("name", KNOWN)
def test_names_the_line(jobs, name):
    check_every_way(jobs.start(EVERY_WAY, heap_jobs.python(name)))


def test_names_the_line_on_aarch64(jobs):
    interpreter = heap_jobs.RIGS / "python-aarch64/bin/python"
    if not interpreter.exists():
        needs.missing("an aarch64 Python: run `make rigs`")
    guest_preload = f"LD_PRELOAD={heap_jobs.PACKAGE}/lib/sampler-aarch64.so"
    launcher = [needs.program("qemu-aarch64"), "-L", "/usr/aarch64-linux-gnu", "-E", guest_preload]
    check_every_way(jobs.start(EVERY_WAY, str(interpreter), launcher=launcher, env={"LD_PRELOAD": ""}))


@pytest.mark.parametrize("name", heap_jobs.VERSIONS)
def test_offsets_match_the_headers(name, tmp_path):
    headers = Path(heap_jobs.python(name)).parents[1] / f"include/python{name}"
    program = heap_jobs.compile_c(tmp_path / "offsets", "-w", f"-I{headers}", heap_jobs.HERE / "offsets.c")
    row = subprocess.check_output([program], text=True).strip()
    assert f"    {row},\n" in (heap_jobs.PACKAGE / "native/cpython.c").read_text()


@pytest.mark.parametrize("name", heap_jobs.VERSIONS)
def test_agrees_with_the_interpreter_throughout_real_code(jobs, name):
    """A trace function allocates all over the standard library, and notes where Python says it is."""
    job = jobs.start(
        """
        import argparse, ast, difflib, json
        expected, seen = [], set()

        def trace(frame, event, _):
            place = frame.f_code, frame.f_lineno
            if event == "line" and place not in seen and "importlib" not in frame.f_code.co_filename:
                seen.add(place)
                libc.malloc(2 * MIB + len(expected))  # here
                expected.append([frame.f_code.co_filename, frame.f_lineno or None, frame.f_code.co_name])
            return trace

        source = open(difflib.__file__).read()
        sys.settrace(trace)
        argparse.ArgumentParser(description="x").format_help()
        ast.unparse(ast.parse(source))
        list(difflib.ndiff(source[:900].split(), source[50:950].replace("e", "a").split()))
        sys.settrace(None)
        with open(__file__ + ".json", "w") as file:
            json.dump(expected, file)
        pause()
        """,
        heap_jobs.python(name),
    )
    job.paused()
    expected = json.loads(job.script.with_suffix(".py.json").read_text())
    sites = [site for site in job.sites("here") if site.newest and site.library.startswith("libffi")]
    found = {site.newest.size - 2 * MIB: list(site.stack[1][:3]) for site in sites}
    assert len(found) > 500
    assert found == {index: expected[index] for index in found}


@pytest.mark.parametrize("name", ["3.9", "3.14t"])
def test_an_unknown_interpreter_gets_libraries_only(jobs, name):
    heap = jobs.ready("libc.malloc(150 * MIB); pause()", heap_jobs.python(name)).heap()
    assert [note.kind for note in heap.notes] == ["unknown_interpreter"]
    assert not any(site.stack for site in heap.sites)
    assert sum(site.bytes for site in heap.sites if site.library.startswith("libffi")) == about(150 * MIB)


def test_a_native_thread_is_named_by_its_library(jobs, awkward):
    top = jobs.ready(f"ctypes.CDLL({awkward!r}).hold_in_thread(80 * MIB); pause()").heap().sites[0]
    assert (top.stack, top.library, top.arena, top.bytes) == ((), "libawkward.so", False, 80 * MIB)


@pytest.mark.parametrize("name", ["3.10", "3.15"])
@pytest.mark.parametrize("word", ["café", "数据", "𠀀x"])
def test_names_outside_ascii(jobs, name, word):
    source = f"def {word}(): return bytearray(50 * MIB)\nkept = {word}()\npause()"
    job = jobs.ready(source, heap_jobs.python(name), name=f"{word}\udcff.py")
    frame = job.heap().sites[0].stack[0]
    assert (frame.file, frame.function) == (str(job.script), word)


def test_a_deep_stack_keeps_its_ends_and_the_users_frame_between_them(jobs):
    job = jobs.ready("""
        library = "def descend(depth, then): return descend(depth - 1, then) if depth else then()"
        exec(compile(library, "library.py", "exec"))
        import functools
        def step():
            return descend(200, functools.partial(bytearray, 50 * MIB))  # user
        kept = descend(200, step)  # top
        pause()
    """)
    [site] = [site for site in job.sites("user") if site.newest]
    assert (site.stack[0].file, site.stack[-1].line) == ("library.py", job.line("top"))
    assert site.stack.count(OMITTED) == 2


@pytest.mark.parametrize("name", ["3.10", "3.11", "3.14"])
def test_code_at_a_reused_address_is_not_mistaken_for_its_predecessor(jobs, name):
    source = """
        for number in range(100, 400):
            exec(compile(f"libc.malloc(MIB + {number})", f"/made/{number}/generated.py", "exec"))
        pause()
    """
    sites = jobs.ready(source, heap_jobs.python(name)).heap().sites
    found = {
        site.newest.size - MIB: int(re.search(r"\d+", site.stack[0].file)[0])
        for site in sites
        if site.library.startswith("libffi") and site.newest
    }
    assert found == {number: number for number in range(100, 400)}


@pytest.mark.parametrize("name", heap_jobs.VERSIONS)
def test_lines_of_long_code_are_right_in_any_order(jobs, name):
    """Each pass goes back up the code, and each version of it may take the address of the one before."""
    source = """
        for version in range(4):
            lines = ["for turn in range(3):"]
            for at in range(300):
                lines += [""] * (at * version % 7) + [""] * 300 * (at == 150)
                lines += [f" if turn == {at % 3}: libc.malloc(MIB + {len(lines) + 1})"]
            exec(compile("\\n".join(lines), "long.py", "exec"))
        pause()
    """
    sites = jobs.ready(source, heap_jobs.python(name)).heap().sites
    found = [site for site in sites if site.newest and site.library.startswith("libffi")]
    assert sum(site.bytes // MIB for site in found) == 1200
    assert [site.stack[0].line for site in found] == [site.newest.size - MIB for site in found]


def test_greenlets(jobs):
    job = jobs.ready("""
        import greenlet
        def descend(depth):
            if depth:
                return list(map(descend, [depth - 1]))
            for _ in range(10):
                kept.append(bytearray(MIB))  # here
                home.switch()
        kept, home = [], greenlet.getcurrent()
        tasks = [greenlet.greenlet(descend) for _ in range(20)]
        for task in tasks * 11:
            task.switch(150)
        pause()
    """)
    assert job.held("here") == about(200 * MIB)
