"""Real jobs under the real sampler."""

import glob
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from tachograph.heap import layout, places, preload
from tachograph.heap.file import HeapFile
from tachograph.heap.watcher import read_heaps
from tests.helpers import needs
from tests.helpers.command import until

MIB = 1 << 20
HERE = Path(__file__).parents[1] / "heap"
RIGS = needs.RIGS
PACKAGE = Path(preload.__file__).parent
VERSIONS = ["3.10", "3.11", "3.12", "3.13", "3.14", "3.15"]

# Every job starts with this. pause() tells the test that the job is ready, and waits for it. Once it has
# spoken it allocates and frees nothing, so the test reads a heap that stands still.
PRELUDE = """\
import ctypes, os, sys
MIB = 1 << 20
libc = ctypes.CDLL(None, use_errno=True)
pointer, size_t, c_int = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
for name, arguments in dict(
    malloc=[size_t], calloc=[size_t] * 2, realloc=[pointer, size_t], free=[pointer], valloc=[size_t],
    memalign=[size_t] * 2, aligned_alloc=[size_t] * 2, posix_memalign=[pointer, size_t, size_t],
    mmap=[pointer, size_t, c_int, c_int, c_int, size_t], munmap=[pointer, size_t],
    mremap=[pointer, size_t, size_t, c_int],
).items():
    getattr(libc, name).argtypes, getattr(libc, name).restype = arguments, pointer
def pause(*words):
    line = " ".join(map(str, words or ["ready"])).encode() + os.linesep.encode()
    wait, answer = sys.stdin.buffer.raw.readinto, bytearray(1)
    os.write(1, line)
    wait(answer)
"""


def python(name):
    """`3.12` is conda-forge's build, which is static; `3.12-pyenv` is shared; Debian's is stripped."""
    path = Path("/usr/bin/python3") if name == "debian" else RIGS / "python" / name / "bin/python"
    if not path.exists():
        if name.endswith("-pyenv"):
            pytest.skip("pyenv does not have this version")
        needs.missing(f"Python {name}: run `make rigs`")
    return str(path)


def system_library(name):
    return next(glob.iglob(f"/usr/lib/*/{name}"), None) or needs.missing(f"{name}: run `make rigs`")


def compile_c(output, *arguments, compiler="gcc"):
    subprocess.run([needs.program(compiler), "-O1", "-o", output, *arguments], check=True)
    return str(output)


def use_scratch_folders(tmp_path, monkeypatch):
    """Puts three candidate folders in place of the machine's, and returns them."""
    folders = [tmp_path / name for name in "abc"]
    for folder in folders:
        folder.mkdir()
    monkeypatch.setattr(places, "_scratch_folders", lambda: list(map(str, folders)))
    monkeypatch.setattr(places, "library_folders", lambda: [str(folder / "lib") for folder in folders])
    return folders


def files_in(folder):
    """The heap files and notes."""
    return sorted(path for path in Path(folder).iterdir() if path.name != layout.BUDGET_NAME)


def count_calls(jobs, source, scratch, env=()):
    """The system calls of a job and its children."""
    summary = scratch / "calls"
    options = ["--follow-forks", "--summary-only", "--summary-columns=calls", f"--output={summary}"]
    jobs.start(source, launcher=[needs.program("strace"), *options], env=env).finish()
    return int(summary.read_text().split()[-2])


def kinds(heap):
    return [note.kind for note in heap.notes]


def lasting_kinds(heap):
    """Without `slowed`, which a busy machine can cause."""
    return [kind for kind in kinds(heap) if kind != "slowed"]


def about(size):
    return pytest.approx(size, rel=0.2)


class Job:
    def __init__(self, script, command, env, **options):
        self.script, self.folder = script, env[preload.FOLDER_VARIABLE]
        self._errors = script.with_suffix(".stderr")
        with self._errors.open("w") as errors:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": errors}
            self.process = subprocess.Popen(
                command, env=env, text=True, start_new_session=True, **pipes, **options
            )
        self.pid = self.process.pid

    def paused(self):
        """Wait for the job's next pause(), and return its words."""
        words = self.process.stdout.readline().split()
        assert words, f"the job ended with {self.process.wait()}: {self._errors.read_text()}"
        return words

    def step(self):
        self.process.stdin.write("\n")
        self.process.stdin.flush()
        return self.paused()

    def finish(self):
        """Let the job end, check that it did so cleanly, and return the rest of its output."""
        output, _ = self.process.communicate()
        assert (self.wait(), self._errors.read_text()) == (0, "")
        return output

    def kill(self):
        self.process.kill()
        self.wait()

    def wait(self):
        """Until its heap file is free too: whoever is reading its /proc entry keeps its mappings alive."""
        self.process.wait()
        for path in glob.glob(f"{self.folder}/{self.pid}-*.heap"):
            with HeapFile(path) as file:
                until(lambda: not file.in_use())
        return self.process.returncode

    def heap(self, pid=None):
        [heap] = [heap for heap in read_heaps(self.folder) if heap.pid == int(pid or self.pid)]
        return heap

    def line(self, mark):
        lines = self.script.read_text().splitlines()
        [number] = [number for number, line in enumerate(lines, 1) if line.endswith(f"# {mark}")]
        return number

    def sites(self, mark, sites=None):
        """The sites whose innermost frame in the script is the line that ends with `# mark`."""
        wanted = self.line(mark)

        def own_line(site):
            return next((frame.line for frame in site.stack if frame.file == str(self.script)), None)

        return [site for site in (self.heap().sites if sites is None else sites) if own_line(site) == wanted]

    def held(self, mark, sites=None):
        return sum(site.bytes for site in self.sites(mark, sites))


class Jobs:
    """Starts jobs that share one state folder."""

    def __init__(self, scratch, memory_limit=None):
        seeds = {"TACHO_HEAP_SEED": "1", "PYTHONHASHSEED": "1"}
        self.env, self.folder = preload.prepare({**os.environ, **seeds}, memory_limit)
        self.library = self.env["LD_PRELOAD"]
        self._scratch, self._started = scratch, []

    def start(self, source, interpreter=sys.executable, *, launcher=(), env=(), name=None, **options):
        script = self._scratch / (name or f"job{len(self._started)}.py")
        script.write_text(PRELUDE + textwrap.dedent(source))
        job = Job(script, [*launcher, interpreter, str(script)], {**self.env, **dict(env)}, **options)
        self._started.append(job)
        return job

    def ready(self, *arguments, **options):
        job = self.start(*arguments, **options)
        job.paused()
        return job

    def close(self):
        for job in self._started:
            if job.process.returncode is None:
                os.killpg(job.pid, 9)
            job.process.wait()
            job.process.stdout.close()
            job.process.stdin.close()
        preload.remove(self.folder)
