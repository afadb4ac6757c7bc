"""Jobs and steps that the tests of all targets share."""

import json
import os
import signal

from tests.helpers import needs

OLDEST_PYTHON = needs.RIGS / "python/3.9/bin/python3"

AWKWARD = [
    "two words",
    "it's",
    '"quoted"',
    "$HOME",
    "`id`",
    "a\\b",
    "*",
    "",
    "naïve ☃",
    "line\nbreak",
    "!",
    "-x",
]

# A handler must not enter `print` a second time, and misses a signal that comes just before a long sleep.
SERVER = """\
import os, signal, time
signal.signal(signal.SIGUSR1, lambda *_: os.write(1, b"saving\\n"))
table = b"x" * 40_000_000
def idle():
    os.write(1, b"ready\\n")
    for _ in range(1500): time.sleep(0.2)
idle()
"""


# `SERVER`, with an output that is whole once it prints.
SERVER_WITH_OUTPUT = SERVER.replace(
    "\nidle()", '\nprint("trained", file=open("model", "w"), flush=True)\nidle()'
)


def leave_running(tacho, *arguments, **options):
    """Starts `SERVER_WITH_OUTPUT`, and closes the terminal of the tacho that did so."""
    launcher = tacho.start(*arguments, **options)
    assert launcher.stdout.readline() == "ready\n", launcher.stderr.read()
    os.killpg(launcher.pid, signal.SIGHUP)
    assert launcher.wait(60) == 128 + signal.SIGHUP


def follow_inspect_fetch_and_stop(tacho, name, is_remote=True):
    """Does all that can be done with a job that `leave_running` has left."""
    follower = tacho.start("logs", "-f", name)
    assert follower.stdout.readline() == "ready\n", follower.stderr.read()
    assert tacho.why(name)["cause"] == "running"

    profile = tacho("profile", name, "--json")
    assert profile.returncode == 0, profile.stderr
    assert json.loads(profile.stdout)["lines"][0]["source"] == 'table = b"x" * 40_000_000'
    watched = tacho("profile", name, "--duration", "300ms", "--leaks", "--json")
    assert watched.returncode == 0, watched.stderr
    assert json.loads(watched.stdout)["view"] == "leaks"
    stacks = tacho("stacks", name)
    assert "job.py:6 in idle" in stacks.stdout, stacks.stderr

    if is_remote:  # a container of this machine writes to the working folder itself
        fetched = tacho("fetch", name)
        assert fetched.returncode == 0, fetched.stderr
    assert (tacho.folder / "model").read_text() == "trained\n"

    assert f"{name} stopped" in tacho("stop", name).stderr
    assert follower.wait(200) == 0
    assert tacho.why(name)["cause"] == "stopped"
    removed = tacho("rm", name)
    assert removed.returncode == 0, removed.stderr
