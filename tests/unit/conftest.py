"""Keeps rigs and the real clock out of the unit tests. `ruff.toml` bans what can be seen by reading."""

import subprocess
import sys
import time

import pytest

from tachograph.cli.main import main
from tests.helpers import command, needs


@pytest.fixture
def cli(tacho, monkeypatch, capfdbinary):
    """Runs a command that only reads, as `tacho` does and on its store, but at once, in this process.

    Anything but a clear error is raised.
    """
    monkeypatch.setenv("TACHO_HOME", str(tacho.home))
    monkeypatch.chdir(tacho.folder)

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["tacho", *map(str, words)])
        code = 0
        try:
            main()
        except SystemExit as leaving:
            code = leaving.code or 0
        printed = (text.decode(errors="replace") for text in capfdbinary.readouterr())
        return subprocess.CompletedProcess(words, code, *printed)

    return run


def _refusal(what):
    def refuse(*_, **__):
        pytest.fail(f"a test in tests/unit may not {what}: give it a record, or move it out")

    return refuse


@pytest.fixture(scope="package", autouse=True)
def _without_rigs_or_clock():
    real_sleep = time.sleep  # noqa: TID251

    def sleep(seconds):
        # Libraries may: `subprocess` sleeps while it waits for a command to end.
        if sys._getframe(1).f_globals["__name__"].partition(".")[0] in ("tests", "tachograph"):
            _refusal("sleep")()
        real_sleep(seconds)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(time, "sleep", sleep)
        patch.setattr(command, "until", _refusal("wait for a running job"))
        for name in ("missing", "program", "rig", "root"):
            patch.setattr(needs, name, _refusal("use a rig"))
        yield


# An earlier test may have made these already, in which case they would not ask `needs` again.
@pytest.fixture(scope="session")
def nvml_library():
    _refusal("use the compiled fake of NVML")()


@pytest.fixture(scope="session")
def portable_tacho():
    _refusal("use a container or another user")()
