"""Shell idioms and signals end the same processes with tacho as without."""

import os
import signal

import pytest

from tests.differential.comparison import assert_same, cases_of
from tests.differential.harness import Program

BOTH = ("leader", "script")
NO_TERMINAL = ("file", "pipe")  # the exit of a terminal's session leader hangs up its foreground group
# Without stderr, where a shell may or may not get to report the death of its child.
WAITS = "exec 2>/dev/null; touch ready; while :; do sleep 0.05 & wait $!; done"
MANY_DESCRIPTORS = 'ulimit -n 4096; for fd in $(seq 10 1110); do eval "exec $fd</dev/null"; done'


def with_workers(script, before="", **expected):
    """Two workers are running when `script` begins."""
    start = (
        "sh worker & a=$!; sh worker & b=$!; until [ -e started.$a -a -e started.$b ]; do sleep 0.02; done"
    )
    return Program(["sh", "-c", f"{before}\n{start}\n{script}"], **expected)


def kill_leftovers(pid, number):
    """Signals the group once its leader has exited, as CI runners do."""
    os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
    os.killpg(pid, number)


PROGRAMS = {
    "workers left behind": with_workers("echo done", survivors=2, callers=BOTH, destinations=NO_TERMINAL),
    "workers left on a terminal that hangs up": with_workers("echo done", destinations=("terminal",)),
    "workers under nohup": with_workers("exit 2", "trap '' HUP", status=2, survivors=2),
    "a trap that kills the group by its id": with_workers(
        "echo done", "trap 'kill -TERM -$$' EXIT", status=143
    ),
    "a trap that kills a group that it does not lead": with_workers(
        "kill -TERM -$$", status=1, survivors=2, callers=("script",), destinations=NO_TERMINAL
    ),
    "kill 0": with_workers("trap '' TERM; kill 0; wait; echo alone"),
    "SIGTERM to the pid": with_workers(
        WAITS,
        "trap 'echo saved; exit 7' TERM",
        status=7,
        survivors=2,
        send=(os.kill, signal.SIGTERM),
        destinations=NO_TERMINAL,
    ),
    "SIGTERM to the group": with_workers(
        WAITS, "trap 'echo saved; exit 7' TERM", status=7, send=(os.killpg, signal.SIGTERM)
    ),
    "SIGKILL to the group": with_workers(
        f"echo begun; {WAITS}", status=137, send=(os.killpg, signal.SIGKILL), callers=BOTH
    ),
    "SIGTERM to what is left": with_workers(
        "touch ready", send=(kill_leftovers, signal.SIGTERM), destinations=("pipe",)
    ),
    "SIGKILL to what is left": with_workers(
        "touch ready", send=(kill_leftovers, signal.SIGKILL), destinations=("file",)
    ),
    "SIGTERM with 1,100 descriptors": Program(
        ["sh", "-c", WAITS],
        status=143,
        send=(os.kill, signal.SIGTERM),
        setup=MANY_DESCRIPTORS,
        destinations=("pipe",),
    ),
    "SIGTSTP where no shell could continue it": Program(
        ["sh", "-c", "kill -TSTP 0; echo not stopped"], destinations=("pipe", "terminal")
    ),
    "timeout around it": Program(
        ["sh", "-c", f"trap 'echo saved; exit 7' TERM; {WAITS}"],
        status=7,
        send=(os.kill, signal.SIGTERM),
        setup='set -- timeout 999 "$@"',
        destinations=("file",),
    ),
    "leading the group and holding the terminal": Program(
        ["sh", "-c", "set -- $(cat /proc/$$/stat); echo $(($5 == $$)) $(($8 == $5))"],
        callers=BOTH,
        destinations=("pipe", "terminal"),
    ),
}


@pytest.mark.parametrize(("program", "kind", "caller"), cases_of(PROGRAMS))
def test_the_outcome_is_the_same(tacho, program, kind, caller):
    assert_same(tacho, program, kind, caller)
