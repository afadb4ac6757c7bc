"""`--stall-timeout`, `--on-finding` and `--retries`, on real jobs."""

import json
import shutil
import signal
import sys
from pathlib import Path

import pytest

from tests.helpers.command import python, until
from tests.rigs.network import loopback_only

WORKING_IN_SILENCE = {
    "computing": "while time.monotonic() < end: pass",
    "in a child": "subprocess.run(['timeout', '7', 'sha256sum', '/dev/zero'])",
    "writing slowly": """
        with open('out', 'wb', 0) as file:
            while time.monotonic() < end: file.write(b'x' * 100); time.sleep(0.5)""",
    "downloading": """
        server = socket.create_server(('127.0.0.1', 0))
        client, (near, _) = socket.create_connection(server.getsockname()), server.accept()
        threading.Thread(target=near.recv, args=(1 << 25, socket.MSG_WAITALL), daemon=True).start()
        while time.monotonic() < end: client.send(b'x' * 50_000); time.sleep(0.25)""",
}


def test_a_hang_of_two_ranks_is_reported_ended_and_retried(tacho):
    script = shutil.copy(Path(__file__).with_name("hang_once.py"), tacho.folder)
    flags = "--name", "night", "--stall-timeout", "8s", "--retries", "2", "--on-finding", "cat >> told"
    with loopback_only():
        done = tacho.run([sys.executable, script], *flags, timeout=250)
    assert done.returncode == 0, done.stderr
    last = tacho.why("night")
    [earlier] = last["earlier_attempts"]
    assert (last["cause"], last["attempt"], earlier["cause"]) == ("ok", 2, "hang")
    assert f"Attempt 1 ({earlier['run']}): Ended after" in tacho("why").stdout

    first = tacho.why(earlier["run"])
    assert (first["rank"], first["origin"]["source"]) == (1, "threading.Event().wait()")
    assert "Retried as attempt 2 of 3" in first["evidence"]["retry"]
    told = (tacho.folder / "told").read_text().replace("}\n{", "},{")
    [stall] = [it for it in json.loads(f"[{told}]") if it["new_finding"]["kind"] == "stalled"]
    assert stall["run"] == earlier["run"]
    assert "night (attempt 2)" in tacho("ls").stdout


def test_jobs_that_work_in_silence_are_not_ended(tacho):
    start = "import socket, subprocess, threading, time\nend = time.monotonic() + 7\n"
    with loopback_only():
        jobs = {
            name: tacho.start(
                "run", "--stall-timeout", "3s", "--", sys.executable, "-c", start + python(code)[-1]
            )
            for name, code in WORKING_IN_SILENCE.items()
        }
    for name, job in jobs.items():
        said = job.communicate(timeout=100)[1]
        assert job.returncode == 0, (name, said)


def test_a_hook_that_hangs_or_fails_changes_nothing(tacho):
    job = python("import time\nfor _ in range(30): print('loss nan', flush=True); time.sleep(0.05)")
    done = tacho.run(job, "--on-finding", "cat > told; until [ -e go ]; do sleep 0.1; done; exit 3")
    assert (done.returncode, done.stdout) == (0, "loss nan\n" * 30)
    told = tacho.folder / "told"
    until(lambda: told.exists() and told.read_text().endswith("\n}\n"))
    (tacho.folder / "go").touch()
    assert json.loads(told.read_text())["new_finding"]["kind"] == "nan_loss"


def test_a_hook_that_has_no_room_to_look_says_so_once(tacho, confine):
    job = python("import time; held = b'x' * (140 << 20); time.sleep(4)")
    done = tacho.run(job, "--on-finding", "true", within=confine(memory="220Mi"))
    assert (done.returncode, done.stderr.count("--on-finding is paused")) == (0, 1), done.stderr


def test_retries_end_when_the_attempts_are_used_up(tacho):
    done = tacho.run(
        ["sh", "-c", "echo $TACHO_ATTEMPT; sleep 200"], "--stall-timeout", "1s", "--retries", "1"
    )
    assert (done.stdout, done.returncode) == ("1\n2\n", 128 + signal.SIGTERM)
    assert "Not retried: all 2 attempts are used up." in done.stderr


def test_an_exception_is_not_retried(tacho):
    done = tacho.run(python("print('once'); raise ValueError('no')"), "--retries", "3")
    assert (done.returncode, done.stdout) == (1, "once\n")
    assert tacho.why()["evidence"]["retry"] == "Not retried: it would fail the same way again."


@pytest.mark.parametrize("how", ["stop", "signal"])
def test_a_stop_is_not_retried(tacho, how):
    job = tacho.start("run", "--name", "up", "--retries", "3", "--", "sh", "-c", "echo up; exec sleep 200")
    assert job.stdout.readline() == "up\n"
    tacho("stop", "up") if how == "stop" else job.terminate()
    out, said = job.communicate(timeout=60)
    assert (out, job.returncode) == ("", 128 + signal.SIGTERM) and "Not retried" in said


def test_a_detached_job_is_retried(tacho):
    job = ["sh", "-c", '[ "$TACHO_ATTEMPT" = 2 ] || sleep 200']
    assert tacho.run(job, "--detach", "--stall-timeout", "1s", "--retries", "1").returncode == 0
    until(lambda: [it["cause"] for it in json.loads(tacho("ls", "--json").stdout)] == ["ok", "hang"], 90)
