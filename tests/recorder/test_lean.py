"""The job's side needs only the standard library and nvidia-ml-py, on Python 3.9 and later."""

import json
import subprocess

import pytest

from tachograph.record.tables import Cgroup, Gpu, Host, Pss
from tachograph.recorder.plan import Plan
from tests.helpers import needs
from tests.helpers.command import python, until
from tests.helpers.waiting import await_sample, has

PYTHONS = needs.RIGS / "python"


@pytest.mark.parametrize("version", ["3.9", "3.15"])
def test_the_recorder_runs_on_a_bare_python(tacho, driver, portable_tacho, version):
    interpreter = PYTHONS / version / "bin/python"
    if not interpreter.exists():
        needs.missing(f"Python {version}: run `make rigs`")
    (tacho.folder / "only").mkdir()
    for name in ("tachograph", "pynvml.py"):
        (tacho.folder / "only" / name).symlink_to(portable_tacho / name)
    job = python("import os; held = b'x' * (99 << 20); os.fork(); os.read(0, 1); raise SystemExit(3)")
    plan = Plan(str(tacho.home / "runs/bare"), "bare", job, {}, ["/bin/true"], heap=True)
    (tacho.folder / "plan").write_text(json.dumps(plan._asdict()))
    start = "import sys; sys.path.append('only'); from tachograph.recorder.main import main; main()"
    with (tacho.folder / "plan").open() as source:
        process = subprocess.Popen(
            [interpreter, "-I", "-S", "-c", start, str(source.fileno())],
            pass_fds=[source.fileno()],
            cwd=tacho.folder,
            env=tacho.env,
            stdin=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
    with process:
        await_sample(tacho, has(Cgroup, Host, Gpu, Pss))
        until(lambda: [line for line in tacho.why()["holders"] if line["bytes"] >= 99 << 20])
        said = process.communicate()[1]
    assert (process.returncode, said) == (3, b"")
    assert {"container", "host", "gpu", "process"} == {row["scope"] for row in tacho.rows()}
    assert tacho.why()["holders"][0]["bytes"] >= 99 << 20
