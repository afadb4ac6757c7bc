"""Real OOM kills on cgroup v1, with the kernel log and, as in a container, without it."""

import os
import signal
import subprocess

import pytest

from tachograph.system import procfs
from tachograph.system.process_tree import ProcessTree
from tests.helpers import cases, jobs
from tests.helpers.cases import CASES
from tests.helpers.command import kinds, python
from tests.helpers.steady_jobs import STEADY_LEAK, findings, once_seen
from tests.rigs.confinement import OWN_PIDS, cache_libraries
from tests.rigs.network import loopback_only

both_views = pytest.mark.parametrize("view", [[], OWN_PIDS], ids=["host", "container"])

WAITING_HOG = python("input()" + jobs.HOG)


def views_of(name, case):
    """Only where a process is killed does the kernel log make a difference."""
    views = ["container", "host"] if case["cause"] in ("oom_kill", "crash", "signal") else ["container"]
    return [
        pytest.param(name, view, marks=[pytest.mark.heavy] if case.get("heavy") else []) for view in views
    ]


@pytest.mark.timeout(300)
@pytest.mark.parametrize(
    ("name", "view"), [each for case in CASES.items() if not case[1].get("gpu") for each in views_of(*case)]
)
def test_case(tacho, confine, name, view):
    case, view = CASES[name], OWN_PIDS if view == "container" else []
    cache_libraries()
    with loopback_only():
        within = [*confine(**case["limits"]), *view]
        verdict = tacho.verdict_of(cases.command(case), within=within, timeout=280)
    cases.check(verdict, case)


@both_views
def test_a_leak_is_warned_of_and_then_explained(tacho, confine, view):
    job = python("input()" + STEADY_LEAK.format(seconds_per_mib=0.04))
    said = once_seen(tacho, job, [*confine(memory="220Mi"), *view])
    assert said.count("full in about") == 1
    assert "out of memory" in said and "220 MiB (the container's)" in said
    verdict = tacho.why()
    assert verdict["exit_code"] == 137
    assert (verdict["victim"]["pid"], verdict["killer"]) == (tacho.started()["pid"], "kernel")
    assert ("kernel log" in verdict["evidence"]["source"]) == (not view)
    assert findings(verdict) == {"memory_growth"}
    assert tacho.values("cgroup_oom_kill")[-1] == 1


@both_views
def test_a_kill_before_the_first_sample(tacho, confine, view):
    verdict = tacho.verdict_of(
        ["dd", "if=/dev/zero", "of=/dev/null", "bs=1G"], within=[*confine(memory="80Mi"), *view]
    )
    assert (verdict["cause"], verdict["victim"]["name"]) == ("oom_kill", "dd")


@both_views
@pytest.mark.parametrize(
    ("afterwards", "cause"),
    [
        ("", "ok"),
        ("sys.exit(1)", "oom_kill"),
        ("raise ConnectionResetError", "oom_kill"),
        ("{}['label']", "error"),
    ],
)
def test_a_workers_kill(tacho, confine, view, afterwards, cause):
    job = python(f"import subprocess, sys\nsubprocess.run({WAITING_HOG})\n{afterwards}")
    once_seen(tacho, job, [*confine(memory="150Mi"), *view], processes=2)
    verdict = tacho.why()
    assert verdict["cause"] == cause
    assert "child_oom_kill" in kinds(verdict)
    assert cause != "oom_kill" or verdict["victim"]["pid"] != tacho.started()["pid"]


@both_views
def test_a_kill_under_a_wrapper_that_passes_the_signal_on(tacho, confine, view):
    once_seen(tacho, ["timeout", "200", *WAITING_HOG], [*confine(memory="150Mi"), *view], processes=2)
    verdict = tacho.why()
    assert (verdict["cause"], verdict["exit_code"], verdict["victim"]["name"][:6]) == (
        "oom_kill",
        137,
        "python",
    )


def test_a_crash_under_a_wrapper_that_passes_the_signal_on(tacho):
    once_seen(tacho, ["timeout", "200", *python("import ctypes; input(); ctypes.string_at(0)")], processes=2)
    verdict = tacho.why()
    assert (verdict["cause"], verdict["victim"]["name"][:6]) == ("crash", "python")


@pytest.mark.parametrize(("handler", "cause"), [("raise", "pid_limit"), ("pass", "error")])
def test_a_refused_fork_is_the_cause_only_if_the_job_ended_on_it(tacho, confine, handler, cause):
    job = python(f"""
        import subprocess
        children = []
        try:
            for _ in range(60):
                children.append(subprocess.Popen(["sleep", "100"]))
        except BlockingIOError:
            for child in children:
                child.kill()
                child.wait()
            {handler}
        raise KeyError("label")
    """)
    verdict = tacho.verdict_of(job, within=confine(pids=40))
    assert verdict["cause"] == cause
    assert cause == "error" or verdict["evidence"]["limit"].startswith("40 threads and processes")


@both_views
@pytest.mark.parametrize(("ending", "cause"), [("", "ok"), ("os.kill(os.getpid(), 9)", "signal")])
def test_a_neighbours_kill(tacho, confine, view, ending, cause):
    limits = confine(memory="200Mi")
    job = python(f"import os; print(flush=True); input(); {ending}")
    process = tacho.start("run", *job, within=[*limits, *view])
    process.stdout.readline()
    assert subprocess.run([*limits, *python(jobs.HOG)]).returncode == -9
    process.communicate("\n")
    verdict = tacho.why()
    assert (verdict["cause"], findings(verdict)) == (cause, set())


@both_views
def test_a_worker_that_lives_and_dies_between_two_samples(tacho, confine, view):
    job = ["sh", "-c", "echo; read line; dd if=/dev/zero of=/dev/null bs=1G; exit 1"]
    process = tacho.start("run", *job, within=[*confine(memory="80Mi"), *view])
    tacho.sampled()
    [sampler] = [pid for pid in descendants(process.pid) if procfs.stat_of(pid).name == "tacho-sampler"]
    os.kill(sampler, signal.SIGSTOP)
    process.communicate("\n")
    verdict = tacho.why()
    assert (verdict["cause"], findings(verdict)) == ("oom_kill", {"child_oom_kill"})


def test_a_kill_that_a_pipe_hides_is_told_first(tacho, confine):
    job = ["sh", "-c", '"$@" | cat', "-", *python(STEADY_LEAK.format(seconds_per_mib=0.02))]
    done = tacho.run(job, within=confine(memory="150Mi"))
    assert (done.returncode, tacho.why()["cause"]) == (0, "ok")
    headings = [line for line in tacho("why").stdout.splitlines() if not line.startswith(" ")]
    assert "but a process ran out of memory and was killed" in headings[0]
    assert headings[1].startswith("The kernel killed")
    assert "pipefail" in done.stderr and "--cpus" not in done.stderr
    assert "ok, after a kill" in tacho("ls").stdout


def descendants(pid):
    return ProcessTree(pid, procfs.stat_of(pid).start_ticks, None, []).discover()


def test_the_tighter_ancestor_is_the_limit(tacho, confine):
    done = tacho.run(python(jobs.HOG), "--memory", "1Gi", within=confine(memory="120Mi"))
    assert "an enclosing limit is 120 MiB" in done.stderr
    assert tacho.why()["evidence"]["limit"].startswith("120 MiB (the container's)")
