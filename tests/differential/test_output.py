"""Programs that write in every ordinary way give the same bytes and status with tacho as without."""

import random

import pytest

from tests.differential.comparison import assert_same, cases_of
from tests.differential.harness import Program
from tests.helpers import needs
from tests.helpers.command import python


def sh(script, **expected):
    return Program(["bash", "-c", script], **expected)


PROGRAMS = {
    "binary data": sh(
        r"cat; printf '\377\0\r\n' >&2; exit 3", status=3, stdin=random.Random(0).randbytes(300_000)
    ),
    "fsync, seek and the kind of file": Program(
        python("""
            import os, stat
            os.write(1, b"first line\\n")
            for call in (os.fsync, lambda fd: os.lseek(fd, 0, os.SEEK_CUR), os.isatty):
                try:
                    print(call(1), flush=True)
                except OSError as error:
                    print(error, flush=True)
            print(stat.S_IFMT(os.fstat(1).st_mode))
        """)
    ),
    "a header that is filled in last": Program(
        python("import os; os.write(1, b'....body'); os.pwrite(1, b'head', 0)"), destinations=("file",)
    ),
    "writing to /dev/stdout": sh("echo one; echo two > /dev/stdout; echo three >> /dev/stderr"),
    "a traceback after buffered output": Program(python("print('kept'); {}['key']"), status=1),
    "a closed stdout": sh("echo last; exec >&-; echo more", status=1),
    "no stderr": sh("echo only", setup="exec 2>&-", destinations=("file",)),
    "a limit on a file's size": Program(
        ["head", "-c", "12000000", "/dev/zero"], status=153, setup="ulimit -f 9000", destinations=("file",)
    ),
    "a full device": Program(["echo", "lost"], status=1, setup="exec > /dev/full", destinations=("file",)),
    "a reader that has left": Program(
        ["echo", "lost"], status=141, setup="exec > >(true); wait $!", destinations=("pipe",)
    ),
    "a reader that leaves": Program(["yes"], status=141, setup="exec > >(head -n 2)", destinations=("pipe",)),
    "a reader that waits for the end of the output": sh(
        "echo all; exec >&-; until [ -e read ]; do sleep 0.05; done",
        setup="exec > >(cat; touch read)",
        destinations=("pipe",),
    ),
    "a descriptor that the job closes to say that it is ready": sh(
        "exec 7>&-; until [ -e told ]; do sleep 0.05; done",
        setup="exec 7> >(cat; touch told)",
        destinations=("file",),
    ),
    "a last line before the group is killed": Program(
        python("import os; print('last words', flush=True); os.killpg(0, 9)"),
        status=137,
        callers=("leader", "script"),
    ),
}


@pytest.mark.parametrize(("program", "kind", "caller"), cases_of(PROGRAMS))
def test_the_outcome_is_the_same(tacho, program, kind, caller):
    assert_same(tacho, program, kind, caller)


@pytest.mark.parametrize("kind", ["file", "terminal"])
def test_node_loses_nothing_when_it_exits_at_once(tacho, kind):
    """On a pipe it drops what does not fit, with or without tacho, and how much varies."""
    needs.program("node")
    program = Program(["node", "-e", "console.log('x'.repeat(1e6)); process.exit(0)"])
    assert len(assert_same(tacho, program, kind, "leader").stdout) > 1_000_000


def test_a_full_disk_fails_the_job(tacho, confine):
    script = '"$@" head -c 9000000 /dev/zero > $SCRATCH/out; echo $?'
    done = tacho("run", "--", within=[*confine(scratch="4Mi"), "sh", "-c", script, "-"])
    assert done.stdout == "1\n"
    assert "No space left on device" in tacho("logs").stderr
