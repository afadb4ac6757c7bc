"""Our own troubles cost the job one warning, or it is refused with 125 and the reason."""

import json
import os
import shutil
import signal
import subprocess
import sys

import pytest

from tests.helpers.command import is_alive, until

HOOK = ("--on-exit", "cat > told.json")
FAILS_ON_A_LINE = ["sh", "-c", "echo ready; read line; exit 4"]


def told(tacho):
    return json.loads((tacho.folder / "told.json").read_text())


def test_a_store_that_is_removed_costs_one_warning(tacho):
    process = tacho.start("run", *HOOK, *FAILS_ON_A_LINE)
    tacho.sampled()
    tacho.home.rename(tacho.folder / "removed")  # first, or the recorder could add files meanwhile
    shutil.rmtree(tacho.folder / "removed")
    said = process.communicate("\n")[1]
    assert (process.returncode, told(tacho)["exit_code"]) == (4, 4)
    assert said.count("tacho: ") == 1 and "cannot write the record" in said and "Failed after" in said


def test_after_an_uninstall_the_hook_still_gets_the_exit_status(tacho, portable_tacho):
    shutil.copytree(portable_tacho / "tachograph", tacho.folder / "site/tachograph")
    process = subprocess.Popen(
        [sys.executable, "-m", "tachograph", "run", *HOOK, *FAILS_ON_A_LINE],
        env=tacho.env | {"PYTHONPATH": str(tacho.folder / "site")},
        cwd=tacho.folder,
        text=True,
        **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE),
    )
    with process:
        tacho.sampled()
        shutil.rmtree(tacho.folder / "site")
        said = process.communicate("\n")[1]
    assert process.returncode == 4
    assert len(said.splitlines()) == 1 and "no verdict" in said
    whole, bare = tacho.why(), told(tacho)
    assert bare.keys() <= whole.keys()
    assert all(bare[key] == whole[key] for key in ("run", "name", "node", "cause", "exit_code"))


@pytest.mark.parametrize("limit", ["-n 5", "-n 12", "-n 24", "-n 66", "-n 72", "-f 0", "-f 1"])
def test_a_tight_ulimit_costs_one_warning_or_a_refusal(tacho, limit):
    done = tacho.run(
        ["sh", "-c", "echo out; exit 5"], within=["bash", "-c", f'ulimit {limit}; exec "$@"', "-"]
    )
    assert "Traceback" not in done.stderr
    if limit == "-n 5":
        assert (done.returncode, done.stdout) == (125, "") and "ulimit" in done.stderr
    else:
        assert (done.returncode, done.stdout) == (5, "out\n")
        assert done.stderr.count("tacho: ") == (limit != "-n 72"), done.stderr
        assert limit == "-n 72" or f"ulimit {limit[:2]}" in done.stderr


def test_a_low_soft_limit_on_open_files_is_the_jobs_alone(tacho):
    done = tacho.run(["sh", "-c", "ulimit -n"], within=["bash", "-c", 'ulimit -Sn 24; exec "$@"', "-"])
    assert done.stdout == tacho("logs").stdout == "24\n"


@pytest.mark.parametrize("utf8_mode", [{}, {"PYTHONUTF8": "0"}])
def test_accents_from_a_job_file_arrive_in_the_c_locale(tacho, utf8_mode):
    (tacho.folder / "job.yaml").write_text("command: [sh, -c, 'echo $WHO né']\nenv: {WHO: José}\n")
    done = tacho("run", "-f", "job.yaml", env=tacho.env | {"LC_ALL": "C"} | utf8_mode)
    assert (done.returncode, done.stdout) == (0, "José né\n")


@pytest.mark.parametrize(
    "caller", [[], ["sh", "-c", 'trap : TERM; "$@"; exit', "-"]], ids=["leader", "script"]
)
def test_repeated_sigterms_lose_neither_the_verdict_nor_the_hook(tacho, caller):
    hook = "touch begun; until [ -e signalled ]; do sleep 0.02; done; cat > told.json"
    process = tacho.start("run", "--on-exit", hook, "sleep", "99", within=caller)
    job = tacho.started()["pid"]
    os.killpg(process.pid, signal.SIGTERM)
    until(lambda: not is_alive(job))
    until(lambda: os.killpg(process.pid, signal.SIGTERM) or (tacho.folder / "begun").exists())
    os.killpg(process.pid, signal.SIGTERM)
    (tacho.folder / "signalled").touch()
    assert "it got SIGTERM" in process.communicate()[1]
    assert (process.returncode, told(tacho)["exit_code"]) == (143, 143)


def test_a_sigterm_that_comes_while_the_hook_is_being_started_does_not_end_it():
    program = """
import os, signal
from tachograph.recorder.on_exit import notify
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
os.register_at_fork(after_in_child=lambda: os.kill(os.getpid(), signal.SIGTERM))
notify("cat", "the verdict", is_sheltered=True)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert done.stderr == "the verdict"


def test_the_hook_starts_with_no_signal_blocked(tacho):
    done = tacho.run(["true"], "--on-exit", f"exec {shutil.which('grep')} SigBlk /proc/self/status")
    assert "SigBlk:\t0000000000000000" in done.stderr
