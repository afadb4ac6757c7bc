import json
import os
import shutil
import signal
import subprocess

import pytest

from tachograph.common.errors import TachoError
from tachograph.common.units import GIB, parse_duration, parse_size
from tests.helpers import jobs, needs
from tests.helpers.command import is_alive, kinds, python, until
from tests.helpers.records import Record


@pytest.mark.parametrize("text", ["8Gi", "8G", "8g", "8GB", "8 GiB", " 8gib ", "8192M", "8.0G"])
def test_sizes(text):
    assert parse_size(text) == 8 * GIB


@pytest.mark.parametrize("text", ["8", "", "Gi", "-1G", "0G", "1,5G", "8 gigs", "1e9G", "9" * 400 + "G"])
def test_bad_sizes(text):
    with pytest.raises(TachoError, match="write"):
        parse_size(text)


@pytest.mark.parametrize(
    ("text", "seconds"), [("500ms", 0.5), ("1h30m", 5400), ("7 days", 604_800), ("1.5S", 1.5)]
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(
    ("flags", "told"),
    [
        (["--memory", "32"], "no unit"),
        (["--memory", "1k"], "between"),
        (["--cpus", "0"], "0.01"),
        (["--cpus", "nan"], "0.01"),
        (["--cpus", "many"], "many"),
        (["--cpus", "500m"], "such as 0.5"),
        (["--gpus", "0,1"], "how many"),
        (["--interval", "5"], "duration"),
        (["--interval", "0s"], "between"),
        (["--env", "EPOCHS"], "K=V"),
        (["--run-id", "../out"], "run id"),
        (["--name", ""], "name"),
        (["--memroy", "1G"], "--memory"),
    ],
)
def test_bad_flags_start_nothing(tacho, flags, told):
    done = tacho.run(["touch", "ran"], *flags)
    assert done.returncode == 125
    assert told in done.stderr and "Traceback" not in done.stderr
    assert not list(tacho.folder.iterdir())


def test_no_command(tacho):
    done = tacho("run")
    assert done.returncode == 125 and "tacho run -- python" in done.stderr


@pytest.mark.parametrize(
    "arguments",
    [["why"], ["why", "nope"], ["logs", "nope"], ["stop", "nope"], ["export"], ["watch", "4194305"]],
)
def test_errors_name_a_remedy(tacho, arguments):
    done = tacho(*arguments)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith("tacho: ") and ("`" in done.stderr or "--" in done.stderr)


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        (["rm"], "--older-than"),
        (["rm", "a", "--older-than", "1d"], "not allowed"),
        (["--json", "ls"], "after"),
    ],
)
def test_bad_usage(tacho, arguments, told):
    done = tacho(*arguments)
    assert done.returncode == 2 and told in done.stderr


@pytest.mark.parametrize(
    ("program", "told"),
    [("job.yaml", "run -f"), ("job.py", "./job.py"), ("python job.py", "quotes"), ("RATE=1", "--env")],
)
def test_a_slip_in_the_command_is_named(tacho, program, told):
    (tacho.folder / "job.py").touch()
    done = tacho.run([program])
    assert done.returncode == 125 and told in done.stderr


def test_a_failed_setup_is_a_failed_start_but_the_jobs_own_125_is_not(tacho):
    for setup, cause in (("echo preparing; conda-x activate", "start_failed"), ("true", "error")):
        assert tacho("run", "-f", "-", input=f"setup: {setup}\ncommand: exit 125").returncode == 125
        assert tacho.why()["cause"] == cause


def test_a_store_that_cannot_be_read_is_not_called_empty(tacho):
    tacho.home.touch()
    for command in (["ls"], ["why", "finetune"]):
        done = tacho(*command)
        assert done.returncode == 1 and "set TACHO_HOME" in done.stderr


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
    ("manifest", "told"), [('{"format": 99}', "upgrade"), ("{", "damaged"), ("[]", "damaged")]
)
def test_an_unreadable_run_is_named_and_hides_no_other(tacho, manifest, told):
    tacho.run(["true"], "--run-id", "bad")
    tacho.run(["true"], "--run-id", "good")
    (tacho.home / "runs/bad/manifest.json").write_text(manifest)
    assert told in tacho("why", "bad").stderr
    listed = tacho("ls")
    assert "good" in listed.stdout and told in listed.stderr


def test_a_jobs_words_cannot_steer_the_terminal(tacho):
    tacho.run(["sh", "-c", "printf 'Error: \\033]0;title\\007' >&2; exit 1 #\033[2J"])
    for command in ("why", "ls"):
        assert "\033" not in tacho(command).stdout
    assert "title" in tacho("why").stdout


def test_a_node_name_stays_text_in_a_spreadsheet(tacho):
    Record(tacho.home / "runs/run", node="=cmd()").sample(0)
    assert tacho("export", "--format", "csv", "-o", "out.csv").stdout == ""
    header, row, *_ = (tacho.folder / "out.csv").read_text().splitlines()
    assert (header, row.split(",")[:3]) == (
        "time,node,scope,id,metric,value",
        ["1700000000.000", "'=cmd()", "container"],
    )


def test_on_exit_gets_the_verdict_and_cannot_change_the_status(tacho):
    done = tacho.run(["sh", "-c", "exit 3"], "--on-exit", "cat > told.json; echo noise; exit 9")
    assert (done.returncode, done.stdout) == (3, "")
    assert json.loads((tacho.folder / "told.json").read_text()) == tacho.why()
    assert "failed with code 9" in done.stderr


def test_detach_returns_at_once_and_logs_follow_to_the_end(tacho):
    script = "echo one; echo err >&2; until [ -e go ]; do sleep 0.05; done; echo two; exit 4"
    done = tacho.run(["sh", "-c", script], "--detach", "--on-exit", "cat > told.json")
    run = done.stdout.strip()
    assert done.returncode == 0
    assert os.getsid(tacho.started()["pid"]) != os.getsid(0)
    assert tacho.why(run)["cause"] == "running"
    assert "is running" in tacho("rm", run).stderr
    follower = tacho.start("logs", "-f", run)
    assert follower.stdout.readline() == "one\n"
    (tacho.folder / "go").touch()
    assert follower.communicate() == ("two\n", "err\n")
    until(lambda: (tacho.folder / "told.json").exists())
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
    abilities = {ability["name"]: ability for ability in json.loads(tacho("doctor", "--json").stdout)}
    assert (abilities["GPUs"]["ok"], abilities["GPUs"]["detail"]) == (True, "Fake H100, Fake H100")
    assert not abilities["store"]["ok"]
    assert all(ability["ok"] != bool(ability["remedy"]) for ability in abilities.values())
    assert "TACHO_HOME" in tacho("doctor").stdout
