"""`tacho stacks`, from the record and with the real py-spy."""

import subprocess
import sys

import pytest

from tachograph.system import py_spy
from tests.helpers.command import until
from tests.helpers.profile_jobs import answer, finish, need_py_spy, refusal, start, tacho_without_py_spy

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


def innermost(dump):
    return dump["threads"][0]["stack"][0]["function"]


def test_every_python_process_live_and_then_from_the_record(tacho):
    need_py_spy()
    job = start(tacho, STUCK)
    until(lambda: len(tacho.recordings()[-1].processes) == 4)
    live = answer(tacho, "stacks")
    assert list(map(innermost, live)) == ["main", "worker", "worker"]
    assert [thread["name"] for thread in live[0]["threads"]] == ["MainThread", "prefetch"]
    assert live[0]["threads"][0]["stack"][0]["source"] == "def main(): sys.stdin.readline()"
    assert tacho("stacks").stdout.count("job.py:3 in worker") == 1  # the two are alike
    [one] = answer(tacho, "stacks", "--pid", live[1]["pid"])
    assert (one["pid"], one["threads"][0]["stack"]) == (live[1]["pid"], live[1]["threads"][0]["stack"])
    assert "only Python" in refusal(tacho, "stacks", "--name", "cat")

    without = tacho_without_py_spy(tacho)
    until(lambda: [len(dump["threads"]) for dump in answer(tacho, "stacks", within=without)] == [2, 1, 1], 60)
    [now] = answer(tacho, "stacks", "--pid", live[1]["pid"], within=without)
    assert (now["time"], innermost(now), now["threads"][0]["state"]) == (None, "worker", "slept")
    assert "read from a pipe" in now["threads"][0]["waits"]

    then = tacho.recordings()[-1].stacks.end
    until(lambda: tacho.recordings()[-1].stacks.end > then + 3)
    finish(job)
    for recorded in answer(tacho, "stacks"), answer(tacho, "stacks", "--at", f"{then}s"):
        assert [(it["pid"], innermost(it)) for it in recorded] == [(it["pid"], innermost(it)) for it in live]
        assert recorded[0]["time"] > 0
    deep = [frame["function"] for frame in recorded[0]["threads"][1]["stack"]]
    assert len(deep) < 100 and "…" in deep
    assert b"hunter2" not in (tacho.recordings()[-1].folder / "stacks.names").read_bytes()
    assert "covers only" in refusal(tacho, "stacks", "--at", "9h")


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
