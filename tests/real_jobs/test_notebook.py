import subprocess

import pytest

from tests.helpers.real_jobs import script
from tests.helpers.steady_jobs import findings
from tests.rigs.network import loopback_only

pytestmark = pytest.mark.heavy


def test_healthy(jobs):
    jobs.check_healthy(script("notebook.py"), "450Mi")


def test_a_leak_in_a_cell(jobs):
    verdict = jobs.verdict(script("notebook.py", "leak"), "450Mi")
    assert verdict["cause"] == "oom_kill" and "memory_growth" in findings(verdict)
    assert verdict["victim"]["pid"] == int((jobs.tacho.folder / "kernel.pid").read_text())
    assert [(line["function"], line["line"]) for line in verdict["culprits"]] == [("features", 4)]
    assert "line 4 of a notebook cell" in verdict["evidence"]["line"]


def test_an_error_in_a_cell(jobs):
    told = jobs.verdict(script("notebook.py", "raise"), "450Mi")["evidence"]
    assert told["error"].startswith("IndexError: index 1000000") and told["raised"].startswith("In[2]:1")


def test_the_recorded_kernel_names_the_cell_and_its_source(tacho):
    tacho.env |= {"JUPYTER_DATA_DIR": str(tacho.folder / "jupyter"), "KERNEL": "tacho"}
    assert tacho("kernel", "--memory", "300Mi").returncode == 0
    with loopback_only():
        healthy, leaking = (
            subprocess.run(
                script("notebook.py", *fault), env=tacho.env, cwd=tacho.folder, capture_output=True
            )
            for fault in ([], ["leak"])
        )
    assert healthy.stdout.split() == [b"result", b"600000"] and b"DeadKernelError" in leaking.stderr
    verdict = tacho.why()
    assert [line["source"] for line in verdict["culprits"]] == ["return np.full(200_000, day)"]
    assert "line 4 of a notebook cell (first run as In [1]) in features" in verdict["evidence"]["line"]
    assert "In [2]" in verdict["evidence"]["callers"]
