"""One store, shared by real Unix users."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.helpers import needs
from tests.rigs.portable import SYSTEM_PYTHON

TEAM, FIRST, SECOND, OUTSIDER = 61000, 61001, 61002, 61003


@pytest.fixture
def home():
    with tempfile.TemporaryDirectory() as name:
        os.chown(name, FIRST, TEAM)
        os.chmod(name, 0o3770)
        yield Path(name)


@pytest.fixture
def run_as(home, portable_tacho):
    def run(user, *words, program=None):
        program = program or [needs.program(SYSTEM_PYTHON), "-m", "tachograph"]
        env = {"PYTHONPATH": str(portable_tacho), "TACHO_HOME": str(home), "PATH": "/usr/bin:/bin"}
        who = {
            "user": user,
            "group": user,
            "extra_groups": [] if user == OUTSIDER else [TEAM],
            "umask": 0o077,
        }
        return subprocess.run([*program, *words], env=env, cwd="/", capture_output=True, text=True, **who)

    return run


def test_members_read_each_others_runs_and_cannot_change_them(run_as, home):
    for user, name, code in ((FIRST, "one", 0), (SECOND, "two", 3)):
        done = run_as(
            user, "run", "--name", name, "--tag", name, "--", "sh", "-c", f"echo {name}; exit {code}"
        )
        assert done.returncode == code and "cannot" not in done.stderr, done.stderr

    def listed(*flags):
        return json.loads(run_as(FIRST, "ls", "--json", *flags).stdout)

    assert [(it["name"], it["user"]) for it in listed()] == [("two", str(SECOND)), ("one", str(FIRST))]
    [theirs] = listed("--user", str(SECOND), "--tag", "two", "--cause", "error", "--since", "1h")
    assert {it["user"]: it["failed"] for it in listed("--by", "user")} == {str(FIRST): 0, str(SECOND): 1}
    assert run_as(FIRST, "logs", "two").stdout == "two\n"
    assert json.loads(run_as(FIRST, "why", "--json").stdout)["name"] == "one"  # the latest of one's own

    for command in ("rm", "stop"):
        assert "another user's run" in run_as(FIRST, command, "two").stderr
    assert run_as(FIRST, theirs["folder"], "-writable", program=["find"]).stdout == ""
    assert run_as(OUTSIDER, "logs", theirs["folder"]).returncode == 1

    manifest = Path(theirs["folder"], "manifest.json")
    run_as(SECOND, "-s", "/etc/passwd", manifest.with_name("provenance.x"), program=["ln"])
    assert "not a plain file" in run_as(FIRST, "why", theirs["id"]).stderr
    assert [it["name"] for it in listed()] == ["one"]


def test_a_store_is_private_until_its_owner_opens_it(run_as, home):
    home.chmod(0o755)
    run_as(FIRST, "run", "--name", "one", "--", "true")
    assert (home / "runs").stat().st_mode & 0o077 == 0
    assert run_as(SECOND, "why", "one").returncode == 1
