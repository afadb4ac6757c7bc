import subprocess
import sys

import pytest

from tachograph.cli.main import main


@pytest.fixture
def export(tacho, monkeypatch, capfdbinary):
    """Runs `tacho export` in this process, which then imports polars only once. Its stdout is bytes."""
    monkeypatch.setenv("TACHO_HOME", str(tacho.home))
    monkeypatch.chdir(tacho.folder)

    def run(*flags):
        monkeypatch.setattr(sys, "argv", ["tacho", "export", *flags])
        code = 0
        try:
            main()
        except SystemExit as error:
            code = error.code
        stdout, stderr = capfdbinary.readouterr()
        return subprocess.CompletedProcess(sys.argv, code, stdout, stderr.decode())

    return run
