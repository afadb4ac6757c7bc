"""The stacks of real jobs, read from outside."""

import subprocess
from pathlib import Path

import pytest

from tachograph.record import stacks
from tachograph.stacks import interpreter
from tests.helpers import heap_jobs, needs
from tests.helpers.command import until
from tests.helpers.profile_jobs import finish, refusal, script, start

WAITS = """
    import ctypes, fcntl, os, socket, subprocess, sys, threading, time
    def on_a_lock(): held.acquire()
    def on_a_pipe(): os.read(never, 1)
    def on_a_full_pipe(): os.write(unread, b"x" * 1_000_000)
    def on_a_socket(): near.recv(1)
    def on_a_child(): os.waitpid(child.pid, 0)
    def on_a_file_lock(): fcntl.flock(open(__file__), fcntl.LOCK_EX)
    def on_a_timer(): time.sleep(999)
    def größe():
        while True: sum(range(1000)); time.sleep(0)
    (never, feeds), (_, unread), (near, far) = os.pipe(), os.pipe(), socket.socketpair()
    (held := threading.Lock()).acquire()
    fcntl.flock(mine := open(__file__), fcntl.LOCK_EX)
    child = subprocess.Popen(["sleep", "999"], stdout=feeds)
    os.close(feeds)
    for name, function in list(globals().items()):
        if name.startswith("on_a"): threading.Thread(target=function, daemon=True).start()
    print(child.pid, flush=True)
    größe()
"""
KINDS = {
    "on_a_lock": stacks.LOCK,
    "on_a_pipe": stacks.PIPE_READ,
    "on_a_full_pipe": stacks.PIPE_WRITE,
    "on_a_socket": stacks.SOCKET,
    "on_a_child": stacks.CHILD,
    "on_a_file_lock": stacks.FILE_LOCK,
    "on_a_timer": stacks.TIMER,
}
HOLDS_THE_GIL = """
    import ctypes
    def stuck(): ctypes.PyDLL(None).pause()
    print("ready", flush=True)
    stuck()
"""


def positions(tacho):
    """By the innermost function of each thread."""
    found = tacho.recordings()
    return {it.stack[0].function: it for it in (found[-1].stacks.at() if found else ()) if it.stack}


@pytest.mark.parametrize("name", heap_jobs.VERSIONS)
def test_offsets_match_the_headers(name, tmp_path):
    headers = Path(heap_jobs.python(name)).parents[1] / f"include/python{name}"
    source = Path(__file__).with_name("thread_offsets.c")
    row = subprocess.check_output([heap_jobs.compile_c(tmp_path / "offsets", "-w", f"-I{headers}", source)])
    assert f"    {row.decode().strip()},\n" in Path(interpreter.__file__).read_text()


@pytest.mark.parametrize("name", [*heap_jobs.VERSIONS, "debian"])
def test_every_thread_and_what_it_waits_for(tacho, name):
    job = tacho.start("run", "--", heap_jobs.python(name), script(tacho.folder, WAITS))
    child = int(job.stdout.readline())

    def all_seen():
        found = positions(tacho)
        kinds = {function: it.wait.kind for function, it in found.items() if it.wait and function in KINDS}
        return (
            kinds == KINDS and "größe" in found and all(found[it].wait.peers for it in with_peers) and found
        )

    with_peers = "on_a_pipe", "on_a_child"
    found = until(all_seen, 90)
    assert [found[it].wait.peers for it in with_peers] == [(child,), (child,)]
    assert found["on_a_lock"].stack[0][1:] == (2, "on_a_lock", "def on_a_lock(): held.acquire()", True)
    assert [frame.line for frame in found["größe"].stack] == [10, 19]
    assert found["größe"].thread.is_main and not found["on_a_lock"].thread.is_main


def test_a_job_that_hangs_holding_the_gil_and_is_then_killed(tacho):
    job = start(tacho, HOLDS_THE_GIL)
    until(lambda: "stuck" in positions(tacho))
    seen_at = positions(tacho)["stuck"].time
    subprocess.run(["kill", "-KILL", "--", f"-{job.pid}"], check=True)
    job.wait()
    assert [it.stack[0].function for it in tacho.recordings()[-1].stacks.at(seen_at)] == ["stuck"]


def test_no_stack_is_torn_however_fast_calls_come_and_go(tacho):
    code = """
        import select, sys
        def a(depth): return b(depth - 1) if depth else 0
        def b(depth): return c(depth - 1) if depth else 0
        def c(depth): return a(depth - 1) if depth else 0
        print("ready", flush=True)
        while not select.select([0], [], [], 0)[0]:
            for depth in range(200): a(depth % 40)
    """
    job = start(tacho, code)

    def seen():
        found = [
            [it.function for it in reversed(each.stack)] for each in tacho.recordings()[-1].stacks.samples()
        ]
        return [names for names in found if names[:2] == ["<module>", "a"]]

    until(lambda: len(seen()) >= 10, 90)
    assert finish(job) == 0
    assert all(names[1:] == [*"abc" * 14][: len(names) - 1] for names in seen())


def test_a_fork_and_a_program_that_it_then_runs_are_followed(tacho):
    code = """
        import os, sys, time
        def forked(): sys.stdin.readline()
        if not os.fork():
            print("ready", flush=True)
            forked()
            os.execv(sys.executable, [sys.executable, "-c", "def anew(): input()\\nanew()"])
        os.wait()
    """
    job = start(tacho, code)
    until(lambda: "forked" in positions(tacho))
    print(file=job.stdin, flush=True)
    until(lambda: "anew" in positions(tacho), 60)
    assert "forked" not in positions(tacho)


def test_no_stacks_records_none_and_says_so(tacho):
    job = start(tacho, "print('ready', flush=True); input()", "--no-stacks")
    tacho.sampled(3)
    assert finish(job) == 0
    assert not list(tacho.recordings()[-1].folder.glob("stacks.*"))
    assert "--no-stacks" in refusal(tacho, "profile", "--time")
    assert tacho.why()["hotspots"] == []


def test_a_process_that_may_not_be_read_gets_the_remedy(tacho):
    needs.root()
    as_another = ["setpriv", "--reuid=65534", "--clear-groups", "/usr/bin/python3", "-c", "input()"]
    job = tacho.start("run", "--", *as_another, within=["setpriv", "--bounding-set=-sys_ptrace"])
    until(lambda: tacho.recordings() and any("CAP_SYS_PTRACE" in it for it in tacho.why()["unseen"]), 60)
    assert finish(job) == 0
