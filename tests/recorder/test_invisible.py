"""`tacho run` changes nothing that the job, or whoever started it, can see."""

import json
import os
import random
import signal
import subprocess
import time

import pytest

from tachograph.record.events import SignalReceived
from tachograph.system import procfs
from tests.helpers import needs
from tests.helpers.command import TACHO, is_alive, python, until
from tests.helpers.waiting import await_sample, has_processes
from tests.rigs.confinement import OWN_PIDS


@pytest.mark.parametrize(
    ("script", "code"), [("true", 0), ("exit 3", 3), ("kill -9 $$", 137), ("kill $$", 143)]
)
def test_exits_as_the_job_did(tacho, script, code):
    assert tacho.run(["sh", "-c", script]).returncode == code
    assert tacho.why()["exit_code"] == code


def test_bytes_pass_unchanged_and_are_kept(tacho):
    data = random.Random(0).randbytes(3_000_000)
    done = tacho.run(["sh", "-c", r"cat; printf '\377err' >&2"], input=data, text=False)
    assert done.stdout == data
    assert done.stderr.startswith(b"\xfferr")
    kept = tacho("logs", text=False)
    assert (kept.stdout, kept.stderr) == (data, b"\xfferr")


def test_a_healthy_run_gets_one_line(tacho):
    done = tacho.run(["echo", "hello"], "--name", "greeting")
    assert done.stdout == "hello\n"
    [line] = done.stderr.splitlines()
    assert line.startswith("tacho: greeting: Finished in")


def test_streams_that_share_a_destination_keep_their_order(tacho):
    script = "for i in $(seq 500); do echo $i; echo $i >&2; done"
    done = tacho.run(["sh", "-c", script], stderr=subprocess.STDOUT)
    assert done.stdout.splitlines()[:1000] == [str(number // 2) for number in range(2, 1002)]


def test_arguments_arrive_unchanged_with_or_without_dashes(tacho):
    words = ["--name", "a b", "$HOME", "", "--", "ünï", "--help", os.fsdecode(b"\xff")]
    show = python("import json, sys; print(json.dumps(sys.argv[1:]))")
    assert json.loads(tacho("run", *show, *words).stdout) == words
    assert json.loads(tacho.run([*show, *words]).stdout) == words


def test_the_environment_is_the_callers(tacho):
    env = {"TACHO_HOME": str(tacho.home), "PATH": os.environ["PATH"], "LANG": "C", "ODD": "a=b\nc"}
    printed = tacho.run(["env", "-0"], "--env", "EXTRA=1=2", "--no-heap", env=env).stdout
    added = {"EXTRA": "1=2", "TACHO_MARKS": str(tacho.recordings()[0].folder / "marks")}
    assert dict(entry.split("=", 1) for entry in printed.split("\0")[:-1]) == env | added


def test_modules_in_the_working_folder_do_not_reach_the_recorder(tacho):
    for name in ("json", "select", "signal"):
        (tacho.folder / f"{name}.py").write_text("raise SystemExit(9)")
    assert tacho.verdict_of(["true"])["cause"] == "ok"


@pytest.mark.parametrize(
    "setup", ["", "trap '' HUP INT;", "exec 7</dev/null;", "exec <&-;", "ulimit -Sn 200; umask 027;"]
)
def test_signal_state_descriptors_and_limits_are_inherited(tacho, setup):
    within = ["bash", "-c", setup + 'exec "$@"', "-"]
    for look in (
        ["grep", "-E", "^(Sig(Blk|Ign)|Umask|Max)", "-h", "/proc/self/status", "/proc/self/limits"],
        ["ls", "/proc/self/fd"],
    ):
        plain = subprocess.run([*within, *look], capture_output=True, text=True, stdin=subprocess.DEVNULL)
        assert tacho.run(look, within=within).stdout == plain.stdout


def test_a_closed_stdout_stays_closed(tacho):
    done = tacho.run(["sh", "-c", "test ! -e /proc/$$/fd/1"], within=["bash", "-c", 'exec "$@" >&-', "-"])
    assert done.returncode == 0


def test_a_reader_that_leaves_breaks_the_jobs_pipe(tacho):
    script = f"{TACHO} run -- yes | head -n 1; echo ${{PIPESTATUS[0]}}"
    done = subprocess.run(["bash", "-c", script], env=tacho.env, capture_output=True, text=True, timeout=30)
    assert done.stdout == "y\n141\n"


def test_a_non_blocking_stdout_loses_nothing(tacho):
    source, sink = os.pipe()
    os.set_blocking(sink, False)
    tacho.start("run", "head", "-c", "1000000", "/dev/zero", stdout=sink)
    os.close(sink)
    tacho.sampled()
    with open(source, "rb") as pipe:
        assert len(pipe.read()) == 1_000_000


IN_A_SCRIPT = ["sh", "-c", 'trap : USR1; "$@"; exit', "-"]
COUNTS_SIGNALS = python("""
    import signal, sys
    wanted = [signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGHUP, signal.SIGINT, signal.SIGRTMIN]
    signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
    if sys.argv[1:]:
        import os; os.setpgid(0, 0)
    print("ready", flush=True)
    got = [signal.sigwait(wanted)]
    while more := signal.sigtimedwait(wanted, 0.4):
        got.append(more.si_signo)
    print(*map(int, got))
""")


@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize(
    "number", [signal.SIGTERM, signal.SIGUSR1, signal.SIGHUP, signal.SIGINT, signal.SIGRTMIN]
)
def test_a_signal_reaches_the_job_once(tacho, send, number):
    process = tacho.start("run", *COUNTS_SIGNALS)
    process.stdout.readline()
    send(process.pid, number)
    assert process.communicate()[0].split() == [str(int(number))]
    assert process.returncode == 0


@pytest.mark.parametrize("within", [[], IN_A_SCRIPT], ids=["leader", "in a script"])
def test_a_signal_to_every_process_in_turn_reaches_the_job_once(tacho, within):
    process = tacho.start("run", *COUNTS_SIGNALS, within=within)
    process.stdout.readline()
    start = tacho.started()
    os.kill(start["supervisor"], signal.SIGSTOP)  # so that our own slowness does not count
    for pid in (start["supervisor"], *start["helpers"], start["pid"]):
        os.kill(pid, signal.SIGUSR1)
    os.kill(start["supervisor"], signal.SIGCONT)
    assert process.communicate()[0].split() == [str(int(signal.SIGUSR1))]


@pytest.mark.parametrize("leaving", [[], ["leave"]])
def test_a_signal_to_a_scripts_group_reaches_the_job_once_even_if_it_has_left(tacho, leaving):
    process = tacho.start("run", *COUNTS_SIGNALS, *leaving, within=IN_A_SCRIPT)
    process.stdout.readline()
    os.killpg(process.pid, signal.SIGUSR1)
    assert process.communicate()[0].split() == [str(int(signal.SIGUSR1))]


def test_sigstop_and_sigcont_to_the_group_reach_the_job(tacho):
    process = tacho.start("run", "sh", "-c", "read line; echo $line")
    job = tacho.started()["pid"]
    os.killpg(process.pid, signal.SIGSTOP)
    until(lambda: procfs.stat_of(job).state == ord("T"))
    os.killpg(process.pid, signal.SIGCONT)
    assert process.communicate("on\n", timeout=60)[0] == "on\n"


def test_a_signal_that_the_job_sends_to_its_group_is_recorded(tacho):
    tacho.start("run", "sh", "-c", "kill 0; sleep 99").wait(60)
    assert tacho.recordings()[0].first(SignalReceived).number == signal.SIGTERM


def test_a_signal_to_tacho_alone_spares_the_workers_once_no_broadcast_follows(tacho):
    process = tacho.start(
        "run", "bash", "-c", "trap 'kill -0 $! && echo spared; kill $!' USR1; sleep 99 & echo; wait"
    )
    process.stdout.readline()
    sent_at = time.monotonic()
    process.send_signal(signal.SIGUSR1)
    assert process.stdout.readline() == "spared\n" and time.monotonic() - sent_at >= 0.03


def test_a_stop_is_not_passed_on_after_the_continue_that_followed_it(tacho):
    job = python("""
        import signal
        both = [signal.SIGTSTP, signal.SIGCONT]
        signal.pthread_sigmask(signal.SIG_BLOCK, both)
        print("ready", flush=True)
        input()
        print(signal.sigwait(both).name)
    """)
    process = tacho.start("run", *job, within=["sh", "-c", 'trap : TSTP; "$@"; exit', "-"])
    process.stdout.readline()
    start = tacho.started()
    os.kill(start["listener"], signal.SIGSTOP)
    for number in (signal.SIGTSTP, signal.SIGCONT):
        os.killpg(process.pid, number)
        until(lambda number=number: not procfs.is_pending(start["supervisor"], number))
    assert process.communicate("\n")[0] == "SIGCONT\n"


def test_as_pid_1_it_reaps_orphans_and_passes_signals_on(tacho):
    needs.root()
    script = """
        orphan=$(true & echo $!)
        for _ in $(seq 1500); do [ -e /proc/$orphan ] || break; sleep 0.02; done
        [ -e /proc/$orphan ] || echo $PPID
        kill 1; exec sleep 99
    """
    done = tacho.run(["sh", "-c", script], within=OWN_PIDS)
    assert (done.returncode, done.stdout) == (143, "1\n")


def test_orphans_and_grandchildren_are_recorded(tacho):
    script = "(setsid sh -c 'sleep 99 & echo $!; wait' &); read line"
    process = tacho.start("run", "sh", "-c", script)
    grandchild = int(process.stdout.readline())
    await_sample(tacho, has_processes(3))
    until(lambda: str(grandchild) in {row["id"] for row in tacho.rows() if row["scope"] == "process"})


def test_a_process_left_behind_neither_delays_the_exit_nor_loses_its_output(tacho):
    process = tacho.start("run", "sh", "-c", "exec 3<&0; (read line <&3; echo late $line) &")
    assert process.wait(30) == 0
    assert process.communicate("words\n")[0] == "late words\n"
    until(lambda: not any(map(is_alive, tacho.started()["helpers"])))


@pytest.mark.parametrize(("name", "remedy"), [("no-such-command", "PATH"), ("./plain", "chmod")])
def test_a_job_that_cannot_start_gives_125(tacho, name, remedy):
    (tacho.folder / "plain").write_text("echo")
    done = tacho.run([name])
    assert done.returncode == 125
    assert name in done.stderr and remedy in done.stderr
    assert tacho.why()["cause"] == "start_failed"
