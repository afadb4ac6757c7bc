"""What only a machine at the other end of a real ssh has: a link, a login and a folder of its own."""

import json
import os
import shutil
import signal
import subprocess

import pytest

from tachograph.record.events import JobExited, JobStarted
from tests.helpers import needs
from tests.helpers.command import is_alive, until
from tests.rigs import nvml, sshd

COUNTER = """\
import os, time
for number in range(3000):
    print(number, "." * (number % 200), flush=True)
    while number % 1000 == 999 and not os.path.exists(f"go{number}"):
        time.sleep(0.02)
"""
COUNTED = "".join(f"{number} {'.' * (number % 200)}\n" for number in range(3000))
AS_ANOTHER_NODE = ["unshare", "--uts", "sh", "-ec", 'hostname another; exec "$@"', "sh"]


@pytest.fixture
def box(machines, tacho, project):
    machine = machines()
    machine.flags = ["--target", machine.introduce(tacho)]
    return machine


def work(box):
    return until(lambda: next(box.home.glob("hosted/work/*/"), None))


def tree(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir())


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def read_lines(process, count):
    return "".join(process.stdout.readline() for _ in range(count))


def read_lines_until(stream, text):
    return next(line for line in stream if text in line)


def ending(tacho):
    return until(lambda: (cause := tacho.why()["cause"]) != "running" and cause, 90)


def replace_python(machine, script):
    (machine.folder / "bin/python3").unlink()
    write(machine.folder, {"bin/python3": f"#!/bin/sh\n{script}\n"})
    (machine.folder / "bin/python3").chmod(0o755)


def test_a_cut_link_loses_and_doubles_nothing(tacho, box):
    run = tacho.start("run", *box.flags, "--", "timeout", "300", "python3", "-c", COUNTER)
    seen = read_lines(run, 1000)
    midway = box.link.received + 30_000  # through the next thousand lines
    box.link.cut_when = lambda received: received > midway
    (work(box) / "go999").touch()
    seen += read_lines(run, 1000)
    box.link.cut(stay_down=True)
    verdict = tacho.why()
    assert verdict["cause"] == "running" and "last heard" in verdict["summary"]
    write(work(box), {"go1999": "", "go2999": ""})
    until(lambda: tacho.recordings(box.home / "hosted")[0].first(JobExited))
    box.link.is_up = True
    assert seen + run.stdout.read() == COUNTED
    assert run.wait() == 0 and "in touch again" in run.stderr.read()


def test_a_job_outlives_its_client_and_logs_picks_up_with_its_outputs(tacho, box):
    write(
        tacho.folder,
        {"count.py": COUNTER, "job.yaml": "command: timeout 300 python3 count.py\noutputs: [go*]"},
    )
    run = tacho.start("run", "-f", "job.yaml", *box.flags, "--on-exit", "cat > verdict.json")
    read_lines(run, 1000)
    os.killpg(run.pid, signal.SIGHUP)
    assert run.wait() == 128 + signal.SIGHUP
    box.link.cut()
    write(work(box), {"go999": "", "go1999": "", "go2999": ""})
    followed = tacho("logs", "-f")
    assert (followed.returncode, followed.stdout) == (0, COUNTED), followed.stderr
    assert (tacho.folder / "go2999").exists()
    assert json.loads((work(box) / "verdict.json").read_text())["cause"] == "ok"
    box.link.cut(stay_down=True)
    assert tacho.why()["cause"] == "ok" and tacho("logs").stdout == COUNTED
    assert "--force" in tacho("rm", tacho.why()["run"]).stderr
    assert tacho("rm", "--force", tacho.why()["run"]).returncode == 0


def test_a_launch_that_is_cut_off_or_repeated_starts_one_job(tacho, box, tmp_path):
    job = ["--run-id", "once", "--", "sh", "-c", "echo started >> starts; cat starts"]
    box.link.cut_when = lambda _: any(box.home.glob("hosted/launches/*.log"))  # so its answer is lost
    first = tacho("run", *box.flags, *job)
    assert (first.returncode, first.stdout) == (0, "started\n") and "trying again" in first.stderr
    again = tacho("run", *box.flags, *job)
    assert (again.returncode, again.stdout) == (0, "started\n") and "not started again" in again.stderr
    tacho.env["TACHO_HOME"] = str(tmp_path / "a CI runner with no memory of it")
    assert tacho("run", *box.flags, *job).stdout == (work(box) / "starts").read_text() == "started\n"


def test_ctrl_c_takes_a_job_out_of_the_queue(tacho, project, gpu_machine):
    flags = ["--target", gpu_machine.introduce(tacho), "--gpus", "1"]
    assert tacho.run(["sleep", "300"], *flags, "--detach", "--name", "first").returncode == 0
    run = tacho.start("run", *flags, "--wait", "5m", "--", "touch", "started")
    read_lines_until(run.stderr, "first")
    os.killpg(run.pid, signal.SIGINT)
    assert run.wait(60) == 130
    assert ending(tacho) == "stopped" and not (work(gpu_machine) / "started").exists()


def test_a_retry_after_a_refusal_is_judged_by_itself(tacho, project, gpu_machine):
    flags = ["--target", gpu_machine.introduce(tacho), "--run-id", "step"]
    assert tacho.run(["true"], *flags, "--gpus", "9").returncode == 125
    assert tacho.run(["true"], *flags, "--gpus", "1").returncode == 0
    assert tacho.why()["cause"] == "ok"


def test_the_first_machine_with_room_is_taken(tacho, project, machines, nvml_library, tmp_path):
    boxes = {
        name: machines(env=nvml.Driver(nvml_library, tmp_path / name).env) for name in ("down", "a", "b")
    }
    targets = [word for name, box in boxes.items() for word in ("--target", box.introduce(tacho, name))]
    boxes["down"].link.cut(stay_down=True)
    flags = [*targets, "--gpus", "1", "--detach", "--on-exit", "touch ended"]
    launches = [tacho.run(["sleep", "300"], *flags, "--name", name) for name in "123"]
    assert [done.returncode for done in launches] == [0, 0, 125], [done.stderr for done in launches]
    runs = {row["name"]: (row["target"], row["cause"]) for row in json.loads(tacho("ls", "--json").stdout)}
    assert runs == {"1": ("ssh://a", "running"), "2": ("ssh://b", "running")}
    assert [len(tacho.recordings(boxes[name].home / "hosted")) for name in "ab"] == [1, 1]
    assert not (work(boxes["a"]) / "ended").exists()
    listed = tacho("gpus", *targets, "--json")
    holders = [(gpu["target"], gpu["shares"][0]["name"]) for gpu in json.loads(listed.stdout)]
    assert holders == [("ssh://a", "1"), ("ssh://b", "2")] and "ssh://down" in listed.stderr

    waiting = tacho.start(
        "run", *targets, "--gpus", "1", "--wait", "5m", "--name", "4", "--", "echo", "my turn"
    )
    read_lines_until(waiting.stderr, "not on ssh://b")
    follower = tacho.start("logs", "-f", "4")
    assert tacho.run(["true"], *targets, "--gpus", "9", "--wait", "1h").returncode == 125
    tacho("stop", "2")
    assert (waiting.stdout.read(), waiting.wait()) == ("my turn\n", 0)
    assert (follower.stdout.read(), follower.wait()) == ("my turn\n", 0)
    assert "no room" not in waiting.stderr.read()  # each machine's refusal is told once


def test_only_changes_are_sent_and_what_git_ignores_stays_here(tacho, box):
    kept = {
        "train.py": "1",
        "old.py": "",
        "ünï cöde/$x 'y'": "",
        "logs/keep.log": "",
        "logs/.gitignore": "!keep.log",
    }
    ignored = {"data/images": "", "run.log": "", "logs/a.log": "", ".git/HEAD": "", "env/pyvenv.cfg": ""}
    write(tacho.folder, kept | ignored | {".gitignore": "\ufeff/data/\r\n*.log\r\n"})
    (tacho.folder / "weights").write_bytes(os.urandom(3_000_000))
    (tacho.folder / "train.py").chmod(0o755)
    (tacho.folder / "link").symlink_to("train.py")
    assert tacho.run(["sh", "-c", "test -x link && touch made-there"], *box.flags).returncode == 0
    assert tree(work(box)) == sorted([*kept, ".gitignore", "link", "made-there", "weights"])

    (tacho.folder / "old.py").unlink()
    (tacho.folder / "train.py").write_text("2")
    (tacho.folder / "weights").touch()  # as a fresh checkout leaves it
    box.link.sent = 0
    assert tacho.run(["cat", "train.py"], *box.flags).stdout == "2"
    assert box.link.sent < 100_000  # so neither the weights nor the recorder went again
    assert "old.py" not in tree(work(box)) and "made-there" in tree(work(box))


def test_results_are_lost_at_neither_end(tacho, box):
    write(tacho.folder, {"out/model": "old", "out/notes": "old", "job.yaml": "outputs: [out, absent]"})
    flags = ["-f", "job.yaml", *box.flags]
    started = tacho.run(["sh", "-c", "echo trained | tee out/model out/notes"], *flags, "--detach")
    assert ending(tacho) == "ok"
    assert tacho.run(["cat", "out/model"], *box.flags).stdout == "trained\n"
    write(tacho.folder, {"out/notes": "edited meanwhile"})
    run_id = started.stdout.strip()
    assert "wrote no output 'absent'" in tacho("fetch", run_id).stderr
    assert {path.name: path.read_text() for path in tacho.folder.glob("out/*")} == {
        "model": "trained\n",
        "notes": "edited meanwhile",
        f"notes.{run_id}": "trained\n",
    }


def test_only_what_this_run_wrote_comes_back_under_its_own_name(tacho, box):
    write(tacho.folder, {".gitignore": "*.pt", "job.yaml": "outputs: ['**/*.pt', 'ckpt**']"})
    flags = ["-f", "job.yaml", *box.flags]
    tacho.run(["sh", "-c", "mkdir -p a/b; touch top.pt a/b/deep.pt"], *flags)
    assert tree(tacho.folder) == [".gitignore", "a/b/deep.pt", "job.yaml", "top.pt"]
    write(tacho.folder, {"top.pt": "edited"})
    job = "echo early > ckpt; echo ready; until [ -e go ]; do sleep 0.05; done; echo final > ckpt"
    run = tacho.start("run", *flags, "--", "timeout", "300", "sh", "-c", job)
    run.stdout.readline()
    assert tacho("fetch").returncode == 0 and (tacho.folder / "ckpt").read_text() == "early\n"
    (work(box) / "go").touch()
    assert run.wait() == 0
    assert [(tacho.folder / name).read_text() for name in ("ckpt", "top.pt")] == ["final\n", "edited"]


def test_a_job_gets_the_users_files_whatever_an_earlier_one_did_to_them(tacho, box):
    write(tacho.folder, {"metrics.csv": "header\n", "data/old": ""})
    tacho.run(["sh", "-c", "echo row >> metrics.csv; touch data/cache"], *box.flags)
    done = tacho.run(["cat", "metrics.csv"], *box.flags)
    assert done.stdout == "header\n" and "an earlier job changed metrics.csv" in done.stderr
    assert next(box.home.glob("hosted/saved/*/replaced/metrics.csv")).read_text() == "header\nrow\n"
    shutil.rmtree(tacho.folder / "data")
    write(tacho.folder, {"metrics.csv": "HEADER\n", "data": "now a file"})
    assert tacho.run(["cat", "metrics.csv", "data"], *box.flags).stdout == "HEADER\nnow a file"
    assert len(list(work(box).glob("data.*/cache"))) == 1


def test_the_repositorys_ignore_files_hold_in_a_subfolder_and_a_cut_upload_goes_on(tacho, box):
    write(
        tacho.folder, {".git/HEAD": "", ".gitignore": "build\\\n.env\n", "sub/.env": "", "sub/train.py": ""}
    )
    box.link.cut_when = lambda _: any(box.home.glob("hosted/sent/*/latest.json"))
    done = tacho.run(["ls", "-A"], *box.flags, cwd=tacho.folder / "sub")
    assert (done.stdout, "trying again" in done.stderr) == ("train.py\n", True), done.stderr


def test_a_launch_that_is_still_logging_in_is_starting_and_ends_alone(tacho, box, machines):
    slow = machines()
    replace_python(slow, f"touch {slow.folder}/asked; exec cat > /dev/null")
    flags = ["--target", slow.introduce(tacho, "slow")]

    def launch(run_id):
        (slow.folder / "asked").unlink(missing_ok=True)
        started = tacho.start("run", *flags, "--run-id", run_id, "--", "true")
        until((slow.folder / "asked").exists)
        return started

    alone = launch("alone")
    assert tacho.why("alone")["cause"] == "running"
    assert "stopped" in tacho("stop", "alone").stderr and alone.wait() == 143
    tacho.run(["sleep", "300"], *box.flags, "--detach", "--run-id", "pair")
    second = launch("pair")
    second.send_signal(signal.SIGINT)
    assert second.wait() == 130 and tacho.why("pair")["cause"] == "running"
    assert tacho("rm", "--older-than", "0s").returncode == 0


def test_a_job_that_outlives_its_recorder_there_can_still_be_stopped(tacho, box):
    run_id = tacho.run(["sleep", "300"], *box.flags, "--detach").stdout.strip()
    (recording,) = tacho.recordings(box.home / "hosted")
    start = until(lambda: tacho.recordings(box.home / "hosted")[0].first(JobStarted))
    for number in (signal.SIGSTOP, signal.SIGKILL):  # so that none of them acts on another's death
        for pid in (*start.helpers, start.supervisor):
            os.kill(pid, number)
    until(lambda: not recording.is_being_written())
    assert tacho.why()["cause"] == "running" and tacho("rm", run_id).returncode == 1
    assert "stopped" in tacho("stop", run_id).stderr and not is_alive(start.pid)


def test_stop_does_not_call_a_job_ended_whose_record_there_is_gone(tacho, box):
    run_id = tacho.run(["sleep", "300"], *box.flags, "--detach").stdout.strip()
    start = until(lambda: tacho.why() and tacho.recordings()[0].first(JobStarted))
    hosted = box.home / "hosted"
    (box.home / "moved").mkdir()
    (hosted / "runs").rename(box.home / "moved/runs")
    tacho.other_homes.append(box.home / "moved")
    for _ in range(2):  # the second time, the run is closed here
        done = tacho("stop", run_id)
        assert done.returncode == 1 and f"still running there (pid {start.pid})" in done.stderr


def test_machines_with_one_home_each_have_their_own_output_signals_and_status(tacho, box, machines):
    other = machines(within=AS_ANOTHER_NODE, env={"TACHO_HOME": box.home}).introduce(tacho, "other")
    job = ["--run-id", "pair", "--", "sh", "-c"]
    first = tacho.start("run", *box.flags, *job, "echo first; exec sleep 300")
    assert first.stdout.readline() == "first\n"
    second = tacho.start("run", "--target", other, *job, "echo second; exec sleep 300")
    assert second.stdout.readline() == "second\n"
    second.terminate()
    assert (second.stdout.read(), second.wait()) == ("", 143)
    first.send_signal(signal.SIGUSR1)
    assert (first.stdout.read(), first.wait()) == ("", 128 + signal.SIGUSR1)
    assert sorted(tacho("logs").stdout.split()) == ["first", "second"]
    assert tacho("rm", "pair").returncode == 0
    assert not [*box.home.glob("hosted/runs/*"), *box.home.glob("hosted/launches/*")]


def test_nodes_that_share_a_store_each_start_and_a_refusal_costs_no_other_record(tacho, box):
    replace_python(
        box, f"touch {box.folder}/asked; timeout 300 sh -c 'until [ -e ~/go ]; do sleep 0.1; done'; exit 1"
    )
    late = tacho.start("run", *box.flags, "--target", "local", "--run-id", "pair", "--", "echo", "late")
    until((box.folder / "asked").exists)
    flags = ["--target", "local", *box.flags, "--run-id", "pair"]
    assert tacho.run(["echo", "early"], *flags, within=AS_ANOTHER_NODE).stdout == "early\n"
    (box.folder / "go").touch()
    assert (late.stdout.read(), late.wait()) == ("late\n", 0)
    assert tacho("logs").stdout == "early\nlate\n"


def test_a_control_master_is_used_but_never_started(tacho, box, tmp_path_factory):
    path = tmp_path_factory.mktemp("m") / "s"
    with sshd.configure_client(tacho).open("a") as config:
        config.write(f"ControlMaster auto\nControlPath {path}\n")
    assert tacho.run(["test", "-e", path], *box.flags).returncode == 1
    with subprocess.Popen(["ssh", "-N", sshd.HOST], env=tacho.env, stdin=subprocess.DEVNULL) as master:
        try:
            until(path.exists)
            box.link.connections = 0
            done = tacho.run(["echo", "through"], *box.flags)
            assert (done.stdout, box.link.connections, master.poll()) == ("through\n", 0, None)
        finally:
            master.terminate()


def test_the_target_of_a_run_outside_the_store_is_not_contacted(tacho, box):
    run_id = tacho.run(["sleep", "300"], *box.flags, "--detach").stdout.strip()
    tacho.why()
    received = shutil.copytree(tacho.home / "runs" / run_id, tacho.folder / "received")
    box.link.connections = 0
    assert "TACHO_HOME" in tacho.why(received)["evidence"]["target"]
    assert tacho("stop", received).returncode == 1 and box.link.connections == 0


def test_a_denied_login_is_not_tried_again_so_soon_that_sshd_locks_us_out(tacho, project, machines):
    box = machines(server=needs.rig("openssh/bin/sshd"))
    run = tacho.start("run", "--target", box.introduce(tacho), "--", "sh", "-c", "echo ready; exec sleep 300")
    assert run.stdout.readline() == "ready\n"
    key, log = box.authorized_keys.read_text(), box.folder / "sshd.log"
    box.authorized_keys.write_text("")
    box.link.cut()
    until(lambda: log.read_text().count("authenticating user") >= 3, 90)
    box.authorized_keys.write_text(key)
    read_lines_until(run.stderr, "in touch again")
    assert "penalty" not in log.read_text()


def test_a_home_folder_or_a_huge_one_is_not_sent(tacho, box):
    write(tacho.folder, {"secret": ""})
    from_home = tacho.run(["ls"], *box.flags, env=tacho.env | {"HOME": str(tacho.folder)})
    assert (from_home.returncode, from_home.stdout) == (0, "") and "nothing is sent" in from_home.stderr
    write(tacho.folder, {"data/set": ""})
    os.truncate(tacho.folder / "data/set", 3 << 30)
    huge = tacho.run(["ls"], *box.flags)
    assert huge.returncode == 125 and "more than 2.0 GiB" in huge.stderr and "in data" in huge.stderr


@pytest.mark.parametrize(
    ("fault", "told"),
    [
        (lambda box: box.known_hosts.write_text(""), "not known yet"),
        (
            lambda box: box.known_hosts.write_text(f"{sshd.HOST} {sshd.new_key(box.folder / 'other')}"),
            "has changed",
        ),
        (lambda box: box.authorized_keys.write_text(""), "ssh-copy-id"),
        (lambda box: box.flags.append(box.flags.pop() + "?python=python2.9"), "has no python2.9"),
        (lambda box: replace_python(box, "echo python3: Command not found. >&2; exit 1"), "has no python3"),
    ],
    ids=["unknown host", "changed host key", "no key", "no Python", "no Python, as csh says it"],
)
def test_a_machine_that_cannot_be_used_says_why_and_leaves_no_run(tacho, box, fault, told):
    fault(box)
    done = tacho.run(["true"], *box.flags)
    assert done.returncode == 125 and told in done.stderr, done.stderr
    assert not list(tacho.home.glob("runs/*")) and not box.home.exists()


def test_a_chatty_login_and_a_failing_setup(tacho, box):
    replace_python(box, 'printf "Welcome!"; exec /usr/bin/python3 "$@"')
    write(tacho.folder, {"job.yaml": "setup: |\n  source missing.sh\n  true\ncommand: echo ran"})
    done = tacho("run", "-f", "job.yaml", *box.flags)
    assert (done.returncode, done.stdout) == (125, "") and "setup failed" in done.stderr


def test_a_dry_run_contacts_nothing(tacho, box):
    done = tacho.run(["echo", "$HOME"], *box.flags, "--dry-run", stderr=subprocess.STDOUT)
    assert json.loads(done.stdout)["job"]["command"] == ["echo", "$HOME"]
    assert box.link.connections == 0 and not tacho.home.exists()
