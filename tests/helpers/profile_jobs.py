"""Jobs to profile, and what the tests ask of a profile."""

import json
import os
import shutil
import sys
import textwrap
import time
from pathlib import Path

from tachograph.common.units import MIB
from tachograph.system import py_spy
from tests.helpers import needs
from tests.helpers.command import until

# It holds a steady block, leaks at one line and churns at another, until its stdin closes.
LEAKY = """
    import select, sys
    kept = []
    def steady(): return b"s" * (64 << 20)
    def leak(): kept.append(b"l" * size)
    def churn(): return b"c" * (4 * size)
    size, table = 256 << 10, steady()
    print("ready", flush=True)
    while not select.select([sys.stdin], [], [], 0.02)[0]:
        leak()
        churn()
"""


def script(folder, code, name="job.py"):
    path = folder / name
    path.write_text(textwrap.dedent(code).lstrip())
    os.utime(path, (time.time() - 60,) * 2)  # source that is newer than its process is not shown
    return path


def start(tacho, code, *flags, name="job.py", **options):
    """Returns once the job has printed a line and is in the record."""
    job = tacho.start("run", *flags, "--", sys.executable, script(tacho.folder, code, name), **options)
    assert job.stdout.readline()
    until(lambda: (found := tacho.recordings()) and found[-1].processes)
    return job


def finish(job):
    """The job's exit code, once it has been told to end."""
    job.communicate("\n", timeout=120)
    return job.returncode


def step(job):
    """Lets a job go on from an `input()`."""
    print(file=job.stdin, flush=True)


def snapshot_with(tacho, function, min_mebibytes):
    """Waits until the latest snapshot has that much from the function, and returns that snapshot."""

    def latest():
        state = tacho.recordings()[-1].heap.last()
        own = [held for held in state.entries if held.stack and held.stack[0].function == function]
        return sum(held.amount for held in own) >= min_mebibytes * MIB and state

    return until(latest, 90)


def answer(tacho, *arguments, **options):
    done = tacho(*arguments, "--json", **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def refusal(tacho, *arguments, code=1, **options):
    done = tacho(*arguments, **options)
    assert (done.returncode, done.stdout) == (code, ""), done.stderr
    assert "Traceback" not in done.stderr
    return done.stderr


def mebibytes(profile, function):
    return sum(line["bytes"] for line in profile["lines"] if line["function"] == function) / MIB


def path_with_gdb():
    return f"{needs.rig('debugger')}{os.pathsep}{os.environ['PATH']}"


def need_py_spy():
    """Also root, since Yama lets nobody else trace a process that is not their child."""
    needs.root()
    return py_spy.find(os.environ["PATH"]) or needs.missing("py-spy: pip install py-spy")


def bare_environment(folder):
    """A Python that has neither memray nor py-spy, beside it or within it."""
    (folder / "bin").mkdir(parents=True)
    real = Path(sys.executable).resolve()
    (folder / "pyvenv.cfg").write_text(f"home = {real.parent}\n")
    (folder / "bin/python").symlink_to(real)
    return folder / "bin/python"


def tacho_without_py_spy(tacho):
    """A prefix that runs the `tacho` script under such a Python, with nothing on its PATH."""
    python = bare_environment(tacho.folder / "bare")
    site = tacho.folder / "bare/lib/python{}.{}/site-packages".format(*sys.version_info)
    site.mkdir(parents=True)
    (site / "ours.pth").write_text("\n".join(filter(os.path.isabs, sys.path)))
    return [shutil.which("env"), "PATH=/nonexistent", python]
