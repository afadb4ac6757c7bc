"""Images that must be pulled, or that lack something."""

import json
from pathlib import Path

import pytest

from tests.rigs import docker
from tests.rigs.portable import SYSTEM_PYTHON

pytestmark = pytest.mark.usefixtures("project")

PRINTS = [SYSTEM_PYTHON, "-c", "print('ran')"]


def test_a_pull_shows_progress_and_an_image_without_python_is_told_so(tacho, engine):
    with docker.registry(engine, docker.archive({"/readme": "no Python here"})) as host:
        done = tacho.run(["true"], "--image", f"{host}/bare:1", "--on-exit", "cat > verdict.json")
        missing = tacho.run(["true"], "--image", f"{host}/missing:1")
    assert done.returncode == 125 and "of 1 layer ready" in done.stderr
    assert "has no python3 or python on its PATH" in done.stderr
    assert json.loads((tacho.folder / "verdict.json").read_text())["cause"] == "start_failed"
    assert missing.returncode == 125 and "check its name" in missing.stderr
    assert tacho.why()["cause"] == "start_failed"
    assert not engine.containers()


def test_a_pull_over_ssh(tacho, engine, ssh_docker_site):
    with docker.registry(engine, docker.archive({"/readme": "nor here"})) as host:
        done = tacho.run(["true"], "--target", ssh_docker_site.target, "--image", f"{host}/far:1")
    assert done.returncode == 125 and "of 1 layer ready" in done.stderr
    assert "has no python3 or python on its PATH" in done.stderr
    assert tacho.why()["cause"] == "start_failed"


@pytest.mark.parametrize(
    ("change", "lack"),
    [
        ("os.confstr = lambda name: None", "lacks glibc"),
        ("sys.version_info = (3, 8, 10)", "has only Python 3.8"),
        ("sys.modules['_ctypes'] = None", "without its whole standard library"),
    ],
)
def test_an_unfit_python_is_told_what_it_lacks(tacho, engine, change, lack):
    # The real Python, posing as one with that fault.
    poser = f"#!/usr/bin/real-python\nimport os, sys\n{change}\nexec(sys.argv[-1])\n"
    files = {"/usr/bin/real-python": Path(SYSTEM_PYTHON).read_bytes(), SYSTEM_PYTHON: poser}
    done = tacho.run(PRINTS, "--image", engine.derive(files=files))
    assert done.returncode == 125 and lack in done.stderr


def test_a_python_that_warns_on_stderr_is_fit(tacho, engine):
    noisy = '#!/bin/sh\n/usr/bin/real-python "$@"\necho deprecated >&2\n'
    files = {"/usr/bin/real-python": Path(SYSTEM_PYTHON).read_bytes(), SYSTEM_PYTHON: noisy}
    done = tacho.run(PRINTS, "--image", engine.derive(files=files))
    assert (done.returncode, done.stdout) == (0, "ran\n"), done.stderr


def test_an_entrypoint_finds_its_module_in_the_images_working_folder(tacho, engine):
    settings = [f'ENTRYPOINT ["{SYSTEM_PYTHON}", "-m", "trainer.task"]', "WORKDIR /app"]
    image = engine.derive(*settings, files={"/app/trainer/task.py": "import sys; print(*sys.argv[1:])"})
    done = tacho.run(["--epochs", "3"], "--image", image)
    assert (done.returncode, done.stdout) == (0, "--epochs 3\n"), done.stderr


def test_a_working_folder_that_is_closed_to_the_images_user(tacho, engine):
    tacho.folder.chmod(0o700)
    done = tacho.run(PRINTS, "--image", engine.derive("USER 1234"))
    assert done.returncode == 125 and "(1234) may not enter the working folder" in done.stderr


def test_the_heap_is_sampled_where_the_images_user_can_write_nowhere(tacho, engine):
    image = engine.derive("USER 1234", files={"/tmp/": ""})
    done = tacho.run(
        [SYSTEM_PYTHON, "-c", "import os; print(os.environ['TACHO_HEAP_DIR'])"], "--image", image
    )
    assert done.stdout.startswith("/tacho/spare/") and "cannot sample" not in done.stderr


def test_an_image_in_which_the_heap_sampler_cannot_load_still_runs_the_job(tacho, engine):
    done = tacho.run(PRINTS, "--image", engine.derive(files={str(docker.LIBDL): ""}))
    assert (done.returncode, done.stdout) == (0, "ran\n"), done.stderr
    assert done.stderr.count("cannot sample the heap") == 1
