"""On a terminal, the job behaves as it does without tacho."""

import os
import re
import sys
import textwrap

import pytest

from tachograph.system import procfs
from tests.helpers import needs
from tests.helpers.command import TACHO, until
from tests.rigs.terminal import PROMPT, Shell


@pytest.fixture
def shell(tacho):
    opened = Shell(tacho.env, tacho.folder)
    yield opened
    opened.close()


@pytest.fixture
def launch(tacho, shell):
    def launch(code, line="{}"):
        (tacho.folder / "job.py").write_text(textwrap.dedent(code))
        shell.type(line.format(f"{TACHO} run -- {sys.executable} job.py") + "\n")

    return launch


def test_colours_and_line_endings_are_untouched(shell, launch):
    launch(r"import os; print(*map(os.isatty, range(3)), '\033[31mred\033[0m\rend')")
    assert shell.expect(r"end\r\n").endswith("True True True \033[31mred\033[0m\rend\r\n")


def test_only_the_stream_that_is_a_terminal_looks_like_one(shell, launch):
    launch("import os; print(*map(os.isatty, range(3)))", "{} | cat")
    assert "True False True" in shell.expect(r"(True|False) \w+ \w+")


def test_tqdm_fills_the_width(shell, launch):
    shell.resize(24, 91)
    launch("import tqdm; list(tqdm.tqdm(range(3)))")
    assert len(re.findall(r"100%[^\r]*\]", shell.expect(r"100%.*\]"))[0]) == 90


def test_pdb_takes_commands(shell, launch):
    launch("answer = 6\nbreakpoint()\nprint('went', 'on')")
    shell.expect(r"\(Pdb\) ")
    shell.type("p answer * 7\n")
    shell.expect("42")
    shell.type("c\n")
    shell.expect("went on")
    assert shell.status() == 0


def test_a_resize_reaches_the_job(shell, launch):
    launch("""
        import os, signal
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGWINCH])
        print("wai" "ting")
        while signal.sigwait([signal.SIGWINCH]) and os.get_terminal_size().columns != 123: pass
        print("size", *os.get_terminal_size())
    """)
    shell.expect("waiting")
    shell.resize(45, 123)
    assert shell.expect(r"size \d+ \d+").endswith("123 45")


def test_ctrl_c_stops_the_job_and_the_loop_around_it(tacho, shell, launch):
    launch("import time; print('wai' 'ting'); time.sleep(99)", "for i in 1 2; do {}; done")
    shell.expect("waiting")
    shell.type("\x03")
    shell.expect("KeyboardInterrupt")
    assert shell.status() == 130
    assert tacho.why()["cause"] == "stopped"
    assert len(tacho.recordings()) == 1


def test_a_handled_ctrl_c_arrives_once_and_ends_nothing(tacho, shell, launch):
    launch("""
        import signal
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        print("wai" "ting")
        signal.sigwait([signal.SIGINT])
        print("again:", signal.sigtimedwait([signal.SIGINT], 0.5))
    """)
    shell.expect("waiting")
    shell.type("\x03")
    shell.expect("again: None")
    assert shell.status() == 0
    assert tacho.why()["cause"] == "ok"


def test_ctrl_z_suspends_and_fg_resumes(tacho, shell, launch):
    launch("print('wai' 'ting'); print('got', input())")
    shell.expect("waiting")
    job = tacho.started()["pid"]
    for _ in range(2):
        shell.type("\x1a")
        assert shell.status() == 148
        assert procfs.stat_of(job).state == ord("T")
        shell.type("fg\n")
        until(lambda: procfs.stat_of(job).state != ord("T"))
    shell.type("this\n")
    shell.expect("got this")
    assert shell.status() == 0


def test_a_background_job_that_reads_is_stopped(shell, launch):
    launch("print('got', input())", "set -b; {} &")
    shell.expect("Stopped")
    shell.type("fg\n")
    shell.expect(r"fg\r\n.*job\.py")
    shell.type("this\n")
    assert shell.expect("got this")


def test_curses_gets_single_keys_and_restores_the_terminal(shell, launch):
    shell.type("stty -g\n")
    modes = re.search(r"(\w+:){9}\S+", shell.expect(r"(\w+:){9}\S+\r"))[0]
    shell.expect(PROMPT)
    launch(
        """
        import curses
        def ask(screen):
            screen.addstr("wai" "ting")
            return screen.getkey()
        print("key", curses.wrapper(ask))
    """,
        "{}; stty -g",
    )
    shell.expect("waiting")
    shell.type("q")
    shell.expect("key q")
    assert modes in shell.expect(PROMPT)


def test_a_pager_gets_its_keys(shell, launch):
    needs.program("less")
    launch("import os; os.system('seq 1000 | less'); print('went', 'on')")
    shell.expect("23\r")
    shell.type("q")
    shell.expect("went on")
    assert shell.status() == 0


def test_a_closed_terminal_ends_the_job_with_sighup(tacho):
    shell = Shell(tacho.env, tacho.folder)
    shell.type(f"{TACHO} run -- sleep 99\n")
    tacho.sampled()
    shell.close()
    until(lambda: tacho.why()["cause"] != "running")
    assert (tacho.why()["cause"], tacho.why()["exit_code"]) == ("signal", 129)


def test_a_pager_after_the_job_gets_the_terminal_and_gives_it_back(tacho, shell, launch):
    needs.program("less")
    launch(
        """
        import os, time
        print(*range(1, 99), sep="\\n", flush=True)
        while not os.path.exists("paged"): time.sleep(0.02)
        print("got", input(), file=open("/dev/tty", "w"))
    """,
        "{} | (less; touch paged)",
    )
    shell.expect("23\r")
    shell.type("q")
    until((tacho.folder / "paged").exists)
    shell.type("this\n")
    shell.expect("got this")
    assert shell.status() == 0


def test_ctrl_c_reaches_the_rest_of_the_pipeline(shell, launch):
    launch("import sys, time; print('wai' 'ting', file=sys.stderr); time.sleep(99)", "{} | sleep 99")
    shell.expect("waiting")
    shell.type("\x03")
    assert shell.status() == 130


def test_a_running_job_that_is_brought_to_the_foreground_can_read(tacho, shell, launch):
    launch(
        """
        import os, time
        print("wai" "ting")
        while not os.path.exists("brought"): time.sleep(0.02)
        print("got", input())
    """,
        "{} &",
    )
    shell.expect("waiting")
    shell.type("fg\n")
    until(lambda: os.tcgetpgrp(shell.fd) != shell.pid)
    (tacho.folder / "brought").touch()
    shell.type("this\n")
    shell.expect("got this")
    assert shell.status() == 0


def test_a_hook_has_the_terminal_even_if_the_job_could_not_start(shell):
    shell.type(
        f"{TACHO} run --on-exit 'echo ask$$; read line </dev/tty; echo got $line' -- no-such-command\n"
    )
    shell.expect(r"ask\d")
    shell.type("this\n")
    shell.expect("got this")
    assert shell.status() == 125
