"""A crash gets its line, and is otherwise what it would have been."""

import os
import re
import signal
import subprocess
import sys

import pytest

from tests.helpers import heap_jobs
from tests.helpers.profile_jobs import script

CRASHES = {
    "fault": ("ctypes.string_at(8)", signal.SIGSEGV),
    "abort": ("os.abort()", signal.SIGABRT),
    "short_file": ("(m := mmap.mmap(f.fileno(), 0), f.truncate(0), m[0])", signal.SIGBUS),
}
JOB = """
    import ctypes, mmap, os, signal, sys, threading
    def decode(f): {crash}
    f = open("data", "w+b"); f.write(b"x"); f.flush()
    print([signal.getsignal(it) for it in (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS)], flush=True)
    {call}
"""
IN_A_THREAD = "(t := threading.Thread(target=decode, args=(f,))).start(); t.join()"


def both(tacho, command):
    plain = subprocess.run(command, cwd=tacho.folder, capture_output=True, text=True, env=tacho.env)
    return plain, tacho.run(command)


@pytest.mark.parametrize("call", ["decode(f)", IN_A_THREAD], ids=["main", "thread"])
@pytest.mark.parametrize("kind", CRASHES)
def test_its_line_with_the_same_signal_and_output(tacho, kind, call):
    crash, number = CRASHES[kind]
    plain, recorded = both(tacho, [sys.executable, script(tacho.folder, JOB.format(crash=crash, call=call))])
    assert (plain.returncode, recorded.stdout) == (-number, plain.stdout)
    verdict = tacho.why()
    assert (verdict["cause"], verdict["exit_code"]) == ("crash", 128 + number)
    assert (verdict["origin"]["line"], verdict["origin"]["source"]) == (2, f"def decode(f): {crash}")
    assert "FAULTHANDLER" not in verdict["advice"]
    assert kind != "fault" or "libc.so" in verdict["evidence"]["where"]


@pytest.mark.parametrize("name", heap_jobs.VERSIONS)
def test_in_every_python(tacho, name):
    job = script(tacho.folder, JOB.format(crash=CRASHES["fault"][0], call="decode(f)"))
    assert tacho.verdict_of([heap_jobs.python(name), job])["origin"]["function"] == "decode"


def test_faulthandler_prints_what_it_would_have(tacho):
    job = script(tacho.folder, JOB.format(crash=CRASHES["fault"][0], call="decode(f)"))
    plain, recorded = both(tacho, [sys.executable, "-X", "faulthandler", job])
    assert re.sub(r"0x\w+", "", plain.stderr) in re.sub(r"0x\w+", "", recorded.stderr)
    assert tacho.why()["origin"]["function"] == "decode"


def test_a_handler_that_recovers_and_the_default_that_it_restores(tacho):
    source = tacho.folder / "guard.c"
    source.write_text("""
        #include <setjmp.h>
        #include <signal.h>
        #include <stdio.h>
        static sigjmp_buf back;
        static void recover(int number) { siglongjmp(back, number); }
        int main(void) {
            struct sigaction old;
            sigaction(SIGSEGV, &(struct sigaction){.sa_handler = recover}, &old);
            if (!sigsetjmp(back, 1)) *(volatile int *)8 = 1;
            printf("recovered, from the default: %d\\n", old.sa_handler == SIG_DFL);
            fflush(stdout);
            sigaction(SIGSEGV, &old, NULL);
            *(volatile int *)8 = 1;
        }
    """)
    plain, recorded = both(tacho, [heap_jobs.compile_c(tacho.folder / "guard", "-w", source)])
    assert plain.stdout == recorded.stdout == "recovered, from the default: 1\n"
    assert (plain.returncode, tacho.why()["exit_code"]) == (-signal.SIGSEGV, 128 + signal.SIGSEGV)


def test_a_core_is_dumped_if_it_would_have_been(tacho):
    parent = """
        import ctypes, os, resource
        resource.setrlimit(resource.RLIMIT_CORE, (resource.getrlimit(resource.RLIMIT_CORE)[1],) * 2)
        os.fork() or ctypes.string_at(8)
        print(os.wait()[1])
    """
    plain, recorded = both(tacho, [sys.executable, script(tacho.folder, parent)])
    assert recorded.stdout == plain.stdout and os.WTERMSIG(int(plain.stdout)) == signal.SIGSEGV
