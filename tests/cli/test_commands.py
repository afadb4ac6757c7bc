import json
import os
import shutil
import signal
import subprocess

import pytest

from tests.helpers import jobs, needs
from tests.helpers.command import is_alive, kinds, python, until
from tests.helpers.records import Record


@pytest.mark.parametrize(
    ("program", "message"),
    [("job.yaml", "run -f"), ("job.py", "./job.py"), ("python job.py", "quotes"), ("RATE=1", "--env")],
)
def test_a_slip_in_the_command_is_named(tacho, program, message):
    (tacho.folder / "job.py").touch()
    done = tacho.run([program])
    assert done.returncode == 125 and message in done.stderr


def test_a_failed_setup_is_a_failed_start_but_the_jobs_own_125_is_not(tacho):
    for setup, cause in (("echo preparing; conda-x activate", "start_failed"), ("true", "error")):
        assert tacho("run", "-f", "-", input=f"setup: {setup}\ncommand: exit 125").returncode == 125
        assert tacho.why()["cause"] == cause


def test_another_users_run_is_said_to_be_closed(tacho):
    needs.root()
    tacho.run(["true"], "--run-id", "theirs")
    os.chown(tacho.home / "runs/theirs", 65534, 65534)
    capless = ["setpriv", "--bounding-set=-dac_override,-dac_read_search", "--inh-caps=-all"]
    for command in (["ls"], ["why", "theirs"], ["why", tacho.home / "runs/theirs"]):
        assert "closed to you" in tacho(*command, within=capless).stderr


def test_an_export_is_not_written_under_another_formats_name(tacho):
    tacho.run(["true"])
    assert "--format" in tacho("export", "-o", "run.xlsx").stderr
    assert not (tacho.folder / "run.xlsx").exists()


def test_the_verdict_has_the_contracts_fields(tacho):
    verdict = tacho.verdict_of(["false"])
    contract = "run cause exit_code summary victim killer findings holders culprits peak suggested"
    assert set(contract.split()) <= verdict.keys()
    assert verdict["suggested"].keys() == {"memory", "cpus", "shm", "gpu_memory"}


def test_a_run_is_found_by_id_name_or_folder(tacho):
    for code in (1, 2):
        tacho.run(["sh", "-c", f"exit {code}"], "--name", "twin")
    tacho.run(["true"])
    latest, second, first = json.loads(tacho("ls", "--json").stdout)
    assert tacho.why()["run"] == latest["id"]
    assert tacho.why("twin")["run"] == second["id"]
    assert tacho.why(first["id"])["exit_code"] == 1
    assert f"tacho logs {first['id']}" in tacho("why", first["id"]).stdout
    shutil.move(first["folder"], tacho.folder / "moved ü")
    assert tacho.why("moved ü")["exit_code"] == 1
    assert [line.split()[1] for line in tacho("ls").stdout.splitlines()] == ["NAME", latest["name"], "twin"]


@pytest.mark.parametrize(
    ("manifest", "message"), [('{"format": 99}', "upgrade"), ("{", "damaged"), ("[]", "damaged")]
)
def test_an_unreadable_run_is_named_and_hides_no_other(tacho, manifest, message):
    tacho.run(["true"], "--run-id", "bad")
    tacho.run(["true"], "--run-id", "good")
    (tacho.home / "runs/bad/manifest.json").write_text(manifest)
    assert message in tacho("why", "bad").stderr
    listed = tacho("ls")
    assert "good" in listed.stdout and message in listed.stderr


def test_a_jobs_words_cannot_steer_the_terminal(tacho):
    tacho.run(["sh", "-c", "printf 'Error: \\033]0;title\\007' >&2; exit 1 #\033[2J"])
    for command in ("why", "ls"):
        assert "\033" not in tacho(command).stdout
    assert "title" in tacho("why").stdout


def test_on_exit_gets_the_verdict_and_cannot_change_the_status(tacho):
    done = tacho.run(["sh", "-c", "exit 3"], "--on-exit", "cat > verdict.json; echo noise; exit 9")
    assert (done.returncode, done.stdout) == (3, "")
    assert json.loads((tacho.folder / "verdict.json").read_text()) == tacho.why()
    assert "failed with code 9" in done.stderr


def test_detach_returns_at_once_and_logs_follow_to_the_end(tacho):
    script = "echo one; echo err >&2; until [ -e go ]; do sleep 0.05; done; echo two; exit 4"
    done = tacho.run(["sh", "-c", script], "--detach", "--on-exit", "cat > verdict.json")
    run = done.stdout.strip()
    assert done.returncode == 0
    assert os.getsid(tacho.started()["pid"]) != os.getsid(0)
    assert tacho.why(run)["cause"] == "running"
    assert "is running" in tacho("rm", run).stderr
    follower = tacho.start("logs", "-f", run)
    assert follower.stdout.readline() == "one\n"
    (tacho.folder / "go").touch()
    assert follower.communicate() == ("two\n", "err\n")
    until(lambda: (tacho.folder / "verdict.json").exists())
    assert tacho.why(run)["exit_code"] == 4


def test_detach_reports_a_failed_start(tacho):
    done = tacho.run(["no-such-command"], "--detach")
    assert (done.returncode, done.stdout) == (125, "") and "no-such-command" in done.stderr


@pytest.mark.parametrize(
    ("trap", "grace", "code"),
    [("", "60s", 143), ("trap '' TERM;", "500ms", 137), ("trap 'exit 0' TERM;", "60s", 0)],
)
def test_stop_ends_every_process(tacho, trap, grace, code):
    process = tacho.start(
        "run", "--name", "long", "sh", "-c", trap + "(setsid sleep 300 & echo $!); sleep 300 & wait"
    )
    orphan = int(process.stdout.readline())
    tacho.started()
    assert tacho("stop", "long", "--grace", grace).returncode == 0
    assert (process.wait(), tacho.why()["cause"]) == (code, "stopped")
    assert not is_alive(orphan)
    assert "already ended" in tacho("stop", "long").stderr


def test_rm_by_name_and_by_age(tacho):
    for name in ("old", "named", "kept"):
        tacho.run(["true"], "--run-id", name)
    record = Record(tacho.home / "runs/ancient")
    record.ends(1, 0)
    for path in tacho.home.glob("runs/ancient/recorders/*/*"):
        os.utime(path, (0, 0))
    assert tacho("rm", "named", "missing").returncode == 1
    assert tacho("rm", "--older-than", "7d").returncode == tacho("rm", "named").returncode == 0
    assert {path.name for path in tacho.home.glob("runs/*")} == {"old", "kept"}


def test_rm_leaves_what_it_did_not_write(tacho):
    tacho.run(["true"], "--run-id", "run")
    (tacho.home / "runs/run/notes.txt").write_text("mine")
    tacho("rm", "run")
    assert [path.name for path in (tacho.home / "runs/run").iterdir()] == ["notes.txt"]


def test_watch_explains_a_kill(tacho, confine):
    with subprocess.Popen(
        [
            *confine(memory="200Mi"),
            *python("print(flush=True); input()\n" + jobs.LEAK.format(steps=400, mib=1, pause=0.05)),
        ],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as job:
        job.stdout.readline()
        watcher = tacho.start("watch", job.pid)
        tacho.sampled()
        job.communicate(b"\n")
    assert "out of memory" in watcher.communicate()[1]
    verdict = tacho.why()
    assert (verdict["cause"], verdict["victim"]["pid"], kinds(verdict)) == (
        "oom_kill",
        job.pid,
        {"memory_growth"},
    )


@pytest.mark.parametrize("ending", ["signal", "stop"])
def test_ending_a_watch_leaves_the_process_alone(tacho, ending):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as job:
        watcher = tacho.start("watch", job.pid, "--name", "watched")
        tacho.sampled()
        watcher.send_signal(signal.SIGINT) if ending == "signal" else tacho("stop", "watched")
        assert watcher.wait() == 0
        assert job.poll() is None
    assert "watching was stopped" in tacho.why()["summary"]
    assert "no output" in tacho("logs").stderr


def test_doctor_says_what_works_and_how_to_get_the_rest(tacho, driver):
    driver.set(count=2)
    tacho.home.write_text("not a folder")
    checks = {check["name"]: check for check in json.loads(tacho("doctor", "--json").stdout)}
    assert (checks["GPUs"]["ok"], checks["GPUs"]["detail"]) == (True, "Fake H100, Fake H100")
    assert not checks["store"]["ok"]
    assert all(check["ok"] != bool(check["remedy"]) for check in checks.values())
    assert "TACHO_HOME" in tacho("doctor").stdout
