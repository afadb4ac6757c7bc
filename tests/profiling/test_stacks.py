"""Stacks on demand and at a stall, with the real py-spy."""

import subprocess
import sys

import pytest

from tachograph.record.events import StacksCaptured
from tachograph.system import py_spy
from tests.helpers.command import until
from tests.helpers.profile_jobs import answer, finish, need_py_spy, refusal, start, step, tacho_without_py_spy

STUCK = """
    import os, subprocess, sys, threading
    def deep(levels, secret): return deep(levels - 1, secret) if levels else threading.Event().wait()
    def worker(): os.read(never, 1)
    def main(): sys.stdin.readline()
    never, _ = os.pipe()
    for _ in range(2):
        os.fork() or (worker(), os._exit(0))
    subprocess.Popen(["cat"], stdin=never)
    threading.Thread(target=deep, args=(100, "hunter" + str(2)), name="prefetch", daemon=True).start()
    print("ready", flush=True)
    main()
    os.killpg(0, 15)
"""
WAITING = "import sys; print('ready', flush=True); sys.stdin.readline()"


def captures(recording):
    return [event.as_json() for event in recording.events_of(StacksCaptured)]


def innermost(dump):
    return dump["threads"][0]["stack"][0]["function"]


def test_every_python_process_live_and_then_from_the_stall(tacho):
    need_py_spy()
    job = start(tacho, STUCK)
    until(lambda: len(tacho.recordings()[-1].processes) == 4)
    live = answer(tacho, "stacks")
    assert list(map(innermost, live)) == ["main", "worker", "worker"]
    assert [thread["name"] for thread in live[0]["threads"]] == ["MainThread", "prefetch"]
    assert live[0]["threads"][0]["stack"][0]["source"] == "def main(): sys.stdin.readline()"
    assert tacho("stacks").stdout.count("job.py:3 in worker") == 1  # the two are alike
    assert answer(tacho, "stacks", "--pid", live[1]["pid"]) == live[1:2]
    assert "only Python" in refusal(tacho, "stacks", "--name", "cat")

    until(lambda: len(captures(tacho.recordings()[-1])) == 3, 90)
    finish(job)
    recorded = answer(tacho, "stacks")
    assert [(dump["pid"], innermost(dump)) for dump in recorded] == [
        (dump["pid"], innermost(dump)) for dump in live
    ]
    assert recorded[0]["time"] > 0
    deep = [frame["function"] for frame in recorded[0]["threads"][1]["stack"]]
    assert len(deep) < 50
    assert "…" in deep
    assert "hunter2" not in str(captures(tacho.recordings()[-1]))
    assert "captured" in tacho("stacks").stdout


def test_no_capture_of_a_busy_job_nor_without_room_rights_or_py_spy(tacho, confine):
    need_py_spy()
    busy_until_told = """
        import ctypes, select, sys
        if sys.argv[0].endswith("shut.py"): ctypes.CDLL(None).prctl(4, 0)
        print("ready", flush=True)
        while not select.select([0], [], [], 0.2)[0]: open(sys.argv[0]).read()
        sys.stdin.read()
    """
    few_pids = confine(pids=100)
    # Without it the recorder keeps its other rights, but may not read a process that is undumpable.
    no_ptrace = ["setpriv", "--bounding-set=-sys_ptrace"]
    jobs = [
        start(tacho, busy_until_told, within=within, name=name)
        for name, within in (
            ("busy.py", ()),
            ("pids.py", few_pids),
            ("memory.py", confine(memory="70Mi")),
            ("shut.py", no_ptrace),
            ("absent.py", tacho_without_py_spy(tacho)),
            ("control.py", ()),
        )
    ]
    pids = few_pids.folders["pids"]
    (pids / "pids.max").write_text(str(int((pids / "pids.current").read_text()) + 4))
    for job in jobs[1:]:
        step(job)
    until(lambda: captures(tacho.recordings()[-1]), 90)
    seen = len(list(tacho.recordings()[-1].samples))
    tacho.sampled(seen + 6)
    for job in jobs:
        assert "stacks" not in job.communicate("\n")[1]
        assert job.returncode == 0
    assert [bool(captures(recording)) for recording in tacho.recordings()] == [False] * 5 + [True]
    assert "pip install py-spy" in refusal(tacho, "stacks", tacho.recordings()[0].folder.parents[1])


def test_a_process_of_no_run_and_what_it_takes_to_read_it(tacho):
    need_py_spy()
    with subprocess.Popen(
        [sys.executable, "-c", WAITING], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:
        process.stdout.readline()
        command = ("stacks", "--pid", process.pid)
        assert innermost(answer(tacho, *command)[0]) == "<module>"
        assert "pip install py-spy" in refusal(tacho, *command, within=tacho_without_py_spy(tacho))
        assert "SYS_PTRACE" in refusal(tacho, *command, within=["setpriv", "--bounding-set=-sys_ptrace"])


@pytest.mark.parametrize(
    ("behaviour", "reason"),
    [
        ("exec sleep 100", "in time"),
        ("exec yes", "too many"),
        ("echo '[1]'", r"\[1\]"),
        ("exit 1", "nothing"),
    ],
)
def test_a_py_spy_that_misbehaves_is_cut_off(tmp_path, behaviour, reason):
    program = tmp_path / "py-spy"
    program.write_text(f"#!/bin/sh\n{behaviour}\n")
    program.chmod(0o755)
    with pytest.raises(py_spy.Unreadable, match=reason):
        py_spy.dump(str(program), 1, seconds=0.2 if reason == "in time" else 60)
