"""Runs under a real Slurm: their tasks, names and ids, and what they are told to ask for."""

import json
import re
import signal
import subprocess
import sys
from contextlib import ExitStack

import pytest

from tachograph.common.units import MIB
from tests.helpers.command import TACHO, python, until
from tests.rigs.slurm import Slurm

HOLDS = """
import os, pathlib, sys, time
held = b"x" * (int(sys.argv[1 + int(os.environ["SLURM_PROCID"])]) << 20)
pathlib.Path("ready" + os.environ["SLURM_PROCID"]).touch()
while not os.path.exists("go"):
    time.sleep(0.1)
"""


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    with ExitStack() as cleanup:
        yield Slurm(tmp_path_factory.mktemp("slurm"), cleanup)


@pytest.fixture
def login(slurm, tacho):
    """Runs a command on the login node."""
    options = {"cwd": tacho.folder, "capture_output": True, "text": True, "timeout": 100}
    return lambda *command, input="": subprocess.run(
        [*slurm.login, *command], env=tacho.env, input=input, **options
    )


def runs(tacho):
    return json.loads(tacho("ls", "--json").stdout)


def srun_errors(done):
    """What srun itself said, which the verdict may quote too, but not at the start of a line."""
    return sorted(line for line in done.stderr.splitlines() if line.startswith("srun: error"))


def holding(slurm, tacho, flags, *mib):
    """Starts a task for each size, and returns once each is seen to hold it."""
    process = tacho.start("run", "--", "srun", *flags, *python(HOLDS), *mib, within=slurm.login)

    def are_held():
        last = [it.samples.last() for it in tacho.recordings() if not it.is_launcher]
        is_ready = len(list(tacho.folder.glob("ready*"))) == len(mib)
        return is_ready and sum(it.memory_seen or 0 for it in last if it) > sum(mib) * MIB

    until(are_held, 100)
    return process


COMMANDS = {
    "options of every form": ["-N", "2", "-ln2", "--cpus-per-t", "1", "--overlap", "--mem=99M", "hostname"],
    "a program's own options": ["-u", "--", "printf", "[%s]", "-n", "", "a b", "$HOME", "--mem"],
    "its input": ["cat"],
    "its output and status": ["sh", "-c", "echo out; echo err >&2; exit 3"],
    "death by a signal": ["sh", "-c", "kill -TERM $$"],
    "the job's name": ["printenv", "SLURM_JOB_NAME"],
    "an exported function": ["bash", "-c", "module"],
    "a program in the working folder": ["here.sh"],
    "a missing program": ["missing"],
    "a request that is refused": ["--partition=none", "true"],
}


@pytest.mark.parametrize("name", COMMANDS)
def test_srun_does_the_same_under_tacho(tacho, login, name):
    tacho.env["BASH_FUNC_module%%"] = "() { echo loaded; }"
    (tacho.folder / "here.sh").write_text("#!/bin/sh\necho here\n")
    (tacho.folder / "here.sh").chmod(0o755)
    bare, recorded = (
        login(*prefix, "srun", *COMMANDS[name], input="in\n") for prefix in ([], [TACHO, "run"])
    )
    assert sorted(recorded.stdout.splitlines()) == sorted(bare.stdout.splitlines())
    assert (recorded.returncode, srun_errors(recorded)) == (bare.returncode, srun_errors(bare))
    has_tasks = name not in ("a missing program", "a request that is refused")
    assert {it.is_launcher for it in tacho.recordings()} == {not has_tasks}


def test_every_task_is_recorded_in_one_run_with_one_verdict(tacho, login):
    job = ["srun", "-J", "my sweep", "-N2", "-n3", "sh", "-c", "echo task $SLURM_PROCID; exit $SLURM_PROCID"]
    done = login(TACHO, "run", "--on-exit", "cat >>verdicts", "--", *job)
    assert (done.returncode, done.stderr.count("Failed after")) == (2, 1)
    assert json.loads((tacho.folder / "verdicts").read_text())["cause"] == "error"
    assert [run["name"] for run in runs(tacho)] == ["my_sweep"]
    assert sorted((it.slurm.task, it.place.node) for it in tacho.recordings()) == [
        (0, "one"),
        (1, "one"),
        (2, "two"),
    ]
    assert sorted(tacho("logs").stdout.splitlines()) == ["task 0", "task 1", "task 2"]


def test_the_components_of_a_heterogeneous_step(tacho, login):
    done = login(TACHO, "run", "--", "srun", "-n1", "echo", "a", ":", "-n2", "echo", "b")
    assert sorted(done.stdout.split()) == ["a", "b", "b"]
    assert sorted(it.metadata["command"][1] for it in tacho.recordings()) == ["a", "b", "b"]


def test_a_tasks_oom_kill_is_the_runs(tacho, login):
    (tacho.folder / "go").touch()
    done = login(TACHO, "run", "--", "srun", "-n2", "-N1", "--mem=200M", *python(HOLDS), "1", "400")
    verdict = tacho.why()
    assert (verdict["cause"], verdict["rank"]) == ("oom_kill", 1)
    assert verdict["peak"]["memory_limit"] == 200 * MIB
    assert "out of memory" in done.stderr
    assert all(int(asked) > 200 for asked in re.findall(r"--mem=(\d+)M", done.stderr))


def test_slurm_is_asked_for_what_all_of_a_nodes_tasks_hold(slurm, tacho):
    process = holding(slurm, tacho, ["-n2", "-N1"], 150, 150)
    (tacho.folder / "go").touch()
    assert process.wait(60) == 0
    asked = re.search(r"Ask for +--mem=(\d+)M\b", tacho("why").stdout)
    assert 300 < int(asked[1]) < 700
    assert tacho.why()["suggested"]["memory"] == int(asked[1]) * MIB


def test_a_node_without_the_store_runs_its_task_unrecorded(slurm, tacho, login):
    tacho.home.mkdir()
    slurm.hide(tacho.home, "two")
    done = login(TACHO, "run", "--", "srun", "-N2", "sh", "-c", "hostname; exit $SLURM_PROCID")
    assert (sorted(done.stdout.split()), done.returncode) == (["one", "two"], 1)
    verdict = tacho.why()
    assert (verdict["cause"], verdict["exit_code"]) == ("error", 1)
    assert any(text.startswith("1 of srun's 2 tasks") for text in verdict["unseen"])


def test_tasks_that_cannot_be_wrapped_run_as_they_are(tacho, login):
    (tacho.folder / "tasks.conf").write_text("0 echo a\n1 echo b\n")
    done = login(TACHO, "run", "--", "srun", "-n2", "--multi-prog", "tasks.conf")
    assert (sorted(done.stdout.split()), done.returncode) == (["a", "b"], 0)
    assert "only srun itself is recorded" in done.stderr
    assert tacho.why()["suggested"]["memory"] is None


def test_srun_inside_a_script_gives_no_advice_from_its_own_size(slurm, tacho):
    process = tacho.start("run", "--", "sh", "-c", "srun cat; true", within=slurm.login)
    until(lambda: any(it.name == "srun" for found in tacho.recordings() for it in found.processes.values()))
    process.communicate("")
    verdict = tacho.why()
    assert (verdict["cause"], verdict["suggested"]["memory"]) == ("ok", None)
    assert any(text.startswith("srun's tasks") for text in verdict["unseen"])


def test_stop_reaches_the_tasks_on_every_node(slurm, tacho, login):
    process = holding(slurm, tacho, ["-N2"], 1, 1)
    done = login(TACHO, "stop", runs(tacho)[0]["id"], "--grace", "60s")
    assert done.returncode == 0, done.stderr
    assert process.wait(60) == 128 + signal.SIGTERM
    assert tacho.why()["summary"].endswith("`tacho stop` ended it.")


def test_successive_runs_of_one_task_stay_apart(tacho, login):
    login("srun", "sh", "-c", f"{TACHO} run --name G1 -- false; {TACHO} run --name G2 -- true")
    assert [(run["name"], run["cause"]) for run in runs(tacho)] == [("G2", "ok"), ("G1", "error")]


def test_the_tasks_of_a_step_share_each_of_their_successive_runs(tacho, login):
    first_alone = f"[ $SLURM_PROCID = 1 ] || {TACHO} run --name prepare -- echo 0"
    login("srun", "-N2", "sh", "-c", f"{first_alone}; {TACHO} run -- echo 1; {TACHO} run -- echo 2")
    printed = [tacho("logs", run["id"]).stdout.split() for run in runs(tacho)]
    assert sorted(printed) == [["0"], ["1", "1"], ["2", "2"]]
    assert tacho("rm", *(run["id"] for run in runs(tacho))).returncode == 0
    assert not list(tacho.home.glob("runs/*"))


def test_a_run_has_its_jobs_name_and_answers_to_its_ids(tacho, login):
    line = f"{TACHO} run -- {sys.executable} -c \"print('item', $SLURM_ARRAY_TASK_ID)\""
    array = login(
        "sbatch", "--parsable", "--wait", "-J", "tune", "--array=0-1", f"--wrap={line}"
    ).stdout.strip()
    assert [run["name"] for run in runs(tacho)] == ["tune", "tune"]
    for item in (0, 1):
        assert tacho("logs", f"{array}_{item}").stdout == f"item {item}\n"
    assert tacho.why(array)["name"] == "tune"
    assert "Slurm job" in tacho("why", f"{array}_2").stderr


def test_a_hang_of_two_tasks_is_reported_ended_and_retried(tacho, login):
    job = python("import os, threading\nif os.environ['TACHO_ATTEMPT'] == '1': threading.Event().wait()")
    flags = "--stall-timeout", "6s", "--retries", "1", "--on-finding", "cat >> told"
    done = login(TACHO, "run", *flags, "--", "srun", "-N2", *job)
    assert done.returncode == 0, done.stderr
    last, first = runs(tacho)
    assert (last["cause"], first["cause"], len(first["nodes"])) == ("ok", "hang", 2)
    assert tacho.why(first["id"])["provenance"]["scheduler"]["slurm_job"]
    until(lambda: (told := tacho.folder / "told").exists() and told.read_text().count('"new_finding"') == 1)
