"""`--memory`, `--cpus` and `--shm` are real, or refused."""

import os
import subprocess
import tempfile

import pytest

from tachograph.record.tables import Cgroup
from tests.helpers import jobs, needs
from tests.helpers.command import kinds, python
from tests.helpers.waiting import run_until
from tests.rigs.portable import SYSTEM_PYTHON


def test_memory_is_the_jobs_alone_and_its_cgroup_is_removed(tacho, confine):
    outer = confine()
    verdict = tacho.verdict_of(python(jobs.HOG), "--memory", "0.1g", within=outer)
    assert verdict["cause"] == "oom_kill"
    assert verdict["evidence"]["limit"].startswith("102 MiB (set by --memory)")
    assert verdict["suggested"]["memory"] > verdict["peak"]["memory_limit"]
    assert not list(outer.folders["memory"].glob("tacho-*"))


def test_cpus_throttle(tacho, confine):
    job = python("""
        import select, sys, time
        began, cpu_before = time.monotonic(), time.process_time()
        while not select.select([sys.stdin], [], [], 0)[0] and time.process_time() < 10: pass
        print((time.process_time() - cpu_before) / (time.monotonic() - began))
    """)

    def is_long_throttled(sample):
        return (sample.row(Cgroup).cpu_nr_throttled or 0) >= 30

    assert (
        float(run_until(tacho, is_long_throttled, job, "--cpus", "0.2", within=confine(cpus=1)).stdout) < 0.3
    )
    assert kinds(tacho.why()) == {"cpu_throttled"}


def test_more_cpus_than_an_enclosing_quota_are_refused(tacho, confine):
    outer = confine(cpus=1)
    done = tacho.run(["touch", "ran"], "--memory", "1Gi", "--cpus", "2", within=outer)
    assert done.returncode == 125 and "an enclosing limit may be lower" in done.stderr
    assert not (tacho.folder / "ran").exists()
    assert not [path for folder in outer.folders.values() for path in folder.glob("tacho-*")]


def test_shm_is_private(tacho):
    needs.root()
    name = f"/dev/shm/{os.urandom(6).hex()}"
    verdict = tacho.verdict_of(["dd", "if=/dev/zero", f"of={name}", "bs=1M", "count=9"], "--shm", "8Mi")
    assert verdict["cause"] == "shm_full" and "holds 8 MiB" in verdict["evidence"]["limit"]
    assert not os.path.exists(name)


@pytest.fixture
def as_nobody(portable_tacho):
    needs.root()
    with tempfile.TemporaryDirectory() as home:
        os.chown(home, 65534, 65534)
        env = {"PYTHONPATH": str(portable_tacho), "TACHO_HOME": home, "TMPDIR": home, "PATH": "/usr/bin:/bin"}
        command = [needs.program(SYSTEM_PYTHON), "-m", "tachograph"]
        identity = {"user": 65534, "group": 65534, "extra_groups": []}
        yield lambda *arguments: subprocess.run(
            [*command, *arguments], env=env, cwd=home, capture_output=True, text=True, **identity
        )


def test_an_unprivileged_user_gets_shm_and_a_remedy_for_memory(as_nobody):
    done = as_nobody("run", "--shm", "8Mi", "sh", "-c", "id -u; df -k --output=size /dev/shm")
    assert done.stdout.split() == ["65534", "1K-blocks", "8192"]
    refused = as_nobody("run", "--memory", "1Gi", "true")
    assert refused.returncode == 125
    assert "cannot set --memory" in refused.stderr and "systemd" in refused.stderr


def test_the_demo_shows_growth_where_no_limit_can_be_set(as_nobody):
    done = as_nobody("demo")
    assert done.returncode == 0
    assert "no memory limit can be set" in done.stderr and "Memory grew steadily" in done.stderr


def test_the_demo_is_killed(tacho, confine):
    done = tacho("demo", within=confine())
    assert done.returncode == 0
    assert "out of memory" in done.stderr and "this is a leak" in done.stderr
    assert tacho.why()["culprits"][0]["function"] == "decode"
