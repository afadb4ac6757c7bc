"""Tracing with the real memray and a real debugger."""

import importlib.util
import os
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tachograph.common.errors import TachoError
from tachograph.profiling import memray_attach
from tests.helpers import needs
from tests.helpers.command import python, until
from tests.helpers.profile_jobs import (
    LEAKY,
    answer,
    bare_environment,
    finish,
    mebibytes,
    path_with_gdb,
    refusal,
    script,
    start,
)

ASLEEP = "import sys; print('ready', flush=True); sys.stdin.readline(); print(bytearray(1000).count(0))"


@pytest.fixture(autouse=True)
def tools(monkeypatch):
    needs.root()
    monkeypatch.setenv("PATH", path_with_gdb())
    if not importlib.util.find_spec("memray"):
        needs.missing("memray: pip install memray")


@pytest.fixture
def stranger(tmp_path):
    """Starts a process without tacho."""

    def launch(code=LEAKY, python=sys.executable, within=()):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [*within, python, script(tmp_path, code)]
        process = cleanup.enter_context(subprocess.Popen(command, text=True, **pipes))
        cleanup.callback(process.kill)
        assert process.stdout.readline()
        return process

    with ExitStack() as cleanup:
        yield launch


def status_of(pid):
    lines = (line.partition(":") for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return {name: value.strip() for name, _, value in lines}


def is_traced(pid):
    return any("memray" in os.path.realpath(entry) for entry in os.scandir(f"/proc/{pid}/fd"))


def test_leaks_of_a_process_that_tacho_did_not_start(tacho, stranger):
    process = stranger()
    (tacho.folder / "scratch").mkdir()
    tacho.env["TMPDIR"] = str(tacho.folder / "scratch")
    profile = answer(tacho, "profile", "--pid", process.pid, "--exact", "--leaks", "--duration", "1s")
    assert (profile["run"], profile["exact"], profile["view"]) == (None, True, "leaks")
    line = profile["lines"][0]
    assert line["source"] == 'def leak(): kept.append(b"l" * size)'
    block = sys.getsizeof(b"l" * (256 << 10))
    assert any(stack["bytes"] % block < 4096 < stack["bytes"] for stack in profile["stacks"])
    assert {Path(line["file"]).name for line in profile["lines"]} == {"job.py"}  # and nothing of memray's
    assert (profile["seconds"], profile["notes"]) == (1, [])
    assert not is_traced(process.pid)
    assert not list((tacho.folder / "scratch").iterdir())
    assert finish(process) == 0


def test_native_frames_in_a_run_whose_sampler_goes_on(tacho):
    job = tacho.start("run", "--", *python(LEAKY))
    assert job.stdout.readline()
    until(lambda: tacho.recordings()[-1].processes)
    profile = answer(tacho, "profile", "--exact", "--native", "--duration", "1s")
    line = profile["lines"][0]
    assert (line["file"], line["function"]) == ("<string>", "churn")
    assert not line["stack"][0]["file"].endswith(".py")
    assert not line["stack"][0]["own"]
    after = answer(tacho, "profile")
    assert mebibytes(after, "churn") < 1.1
    assert mebibytes(after, "leak") >= mebibytes(profile, "leak") / 2 > 0
    assert finish(job) == 0


def test_python_314_needs_no_debugger(tacho, stranger):
    process = stranger(python=needs.rig("memray-3.14") / "bin/python")
    tacho.env["PATH"] = "/nonexistent"
    profile = answer(tacho, "profile", "--pid", process.pid, "--exact", "--leaks", "--duration", "1s")
    assert profile["lines"][0]["function"] == "leak"
    assert finish(process) == 0


def test_a_second_trace_is_refused_and_ctrl_c_ends_the_first(tacho, stranger):
    process = stranger()
    first = tacho.start(
        *("profile", "--pid", process.pid, "--exact", "--duration", "5m"),
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert "tracing" in first.stderr.readline()
    assert "traced already" in refusal(tacho, "profile", "--pid", process.pid, "--exact")
    os.killpg(first.pid, signal.SIGINT)
    assert first.wait() == 128 + signal.SIGINT
    assert not is_traced(process.pid)
    assert finish(process) == 0


def test_a_process_that_is_killed_while_traced_still_has_a_profile(tacho, stranger):
    process = stranger()
    profiler = tacho.start("profile", "--pid", process.pid, "--exact", "--leaks", "--duration", "5m")
    assert "tracing" in profiler.stderr.readline()
    resident = int(status_of(process.pid)["RssAnon"].split()[0])
    until(lambda: int(status_of(process.pid)["RssAnon"].split()[0]) > resident + 8192)
    process.kill()
    table = profiler.communicate()[0]
    assert "job.py:4 in leak" in table
    assert "ended or stopped tracing early" in table


def test_giving_up_on_a_process_leaves_no_breakpoint_in_it(stranger, tmp_path, monkeypatch):
    """It can fall asleep just after the check that it is awake."""
    process = stranger(ASLEEP)
    monkeypatch.setattr(memray_attach, "_require_awake", lambda pid: None)
    monkeypatch.setattr(memray_attach, "_ATTACHING_SECONDS", 0.1)  # before gdb has even started
    with pytest.raises(TachoError, match="try again when it is busy"):
        memray_attach.Memray(process.pid).attach(tmp_path / "capture", 1, native=False)
    assert status_of(process.pid)["TracerPid"] == "0"
    assert process.communicate("\n") == ("1000\n", "")
    assert process.returncode == 0


def test_each_missing_precondition_is_named(tacho, stranger, confine):
    def reason(process, **options):
        text = refusal(tacho, "profile", "--exact", "--pid", process.pid, **options)
        assert "/memray/" not in Path(f"/proc/{process.pid}/maps").read_text()
        process.kill()
        return text

    bare = bare_environment(tacho.folder / "bare")
    assert f"`{bare} -m pip install memray`" in reason(stranger(python=bare))
    assert "is not Python" in reason(stranger("echo ready; read line", python="sh"))
    if not hasattr(sys, "remote_exec"):
        broken = script(tacho.folder, "#!/bin/sh\necho Bad address >&2; exit 1", "gdb")
        broken.chmod(0o755)
        assert "(Bad address)" in reason(stranger(), env=tacho.env | {"PATH": str(tacho.folder)})
        assert "needs gdb" in reason(stranger(), env=tacho.env | {"PATH": "/nonexistent"})
    assert "nsenter --net" in reason(stranger(within=["unshare", "--net"]))
    isolated = stranger(within=["unshare", "--net"])
    assert "ip link set lo up" in reason(isolated, within=["nsenter", "--net", "--target", str(isolated.pid)])
    assert "SYS_PTRACE" in reason(stranger(), within=["setpriv", "--bounding-set=-sys_ptrace"])
    assert "memory limit" in reason(stranger(ASLEEP, within=confine(memory="50Mi")))
    assert "limit on threads" in reason(stranger(within=confine(pids=2)))
    assert "has slept" in reason(stranger(ASLEEP))
    suspended = stranger()
    suspended.send_signal(signal.SIGSTOP)
    until(lambda: status_of(suspended.pid)["State"].startswith("T"))
    assert "suspended" in reason(suspended)


def test_it_asks_which_of_several_processes(tacho):
    start(tacho, "import os, time; os.fork() and print('ready', flush=True); time.sleep(100)")
    until(lambda: len(tacho.recordings()[-1].processes) == 2)
    assert refusal(tacho, "profile", "--exact").count("job.py") == 2
