"""Installed as a user would install it, with nothing of the checkout in reach."""

import os
import subprocess
import sys

import pytest

from tests.helpers import needs
from tests.rigs import network
from tests.rigs.confinement import need_v1

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(1200)]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run(
        [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", folder, f"git+file://{needs.ROOT}"],
        check=True,
    )
    return next(folder.glob("*.whl"))


@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.parametrize("version", ["3.10", "3.15"])
def test_the_demo_and_a_report_from_a_fresh_install(version, source, request, tmp_path):
    need_v1()
    subprocess.run(
        [needs.rig(f"python/{version}/bin/python3"), "-m", "venv", tmp_path / "env"],
        check=True,
    )
    package = request.getfixturevalue("wheel") if source == "wheel" else f"git+file://{needs.ROOT}"
    numpy = ["numpy==1.26.*"] if version == "3.10" else []
    subprocess.run([tmp_path / "env/bin/pip", "install", "-q", package, *numpy], check=True)

    def tacho(*words):
        env = {"PATH": os.defpath, "TACHO_HOME": str(tmp_path / "home")}
        with network.loopback_only():
            return subprocess.run(
                [tmp_path / "env/bin/tacho", *words], env=env, cwd=tmp_path, capture_output=True, text=True
            )

    demo = tacho("demo")
    assert "out of memory" in demo.stderr and "train.py:7 in decode" in demo.stderr, demo.stderr
    assert (
        tacho("report", "-o", "run.html").returncode == tacho("export", "-o", "run.parquet").returncode == 0
    )
