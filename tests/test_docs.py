"""The manual's commands work as they are written."""

import re
import shlex
import shutil
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.helpers.command import Tacho, until
from tests.helpers.manual import PAGES
from tests.helpers.needs import ROOT
from tests.rigs import network, nvml, sshd

TRAIN = """\
import sys, time
weights = b"x" * 20_000_000
print("training", flush=True)
time.sleep(float(sys.argv[1]) if sys.argv[1:] else 0)
"""
# These name a process, or a tracker's run, that only their reader has. They must get as far as looking.
NOT_HERE = re.compile(r"--pid|--name Replay|ray-1|--to | low$|4242")


def blocks(page, language=""):
    return re.findall(rf"(?ms)^```{language}\w*\n(.*?)^```", page.read_text())


def commands(page):
    lines = [line for block in blocks(page) for line in block.replace("\\\n", "").splitlines()]
    found = (re.match(r"(?:\$ |srun |\w+=\$\(.*\) )?tacho (\w.*)", line) for line in lines)
    return [shlex.split(command[1], comments=True) for command in found if command]


def prepare(tacho):
    tacho.env["PATH"] = f"{Path(sys.executable).parent}:{tacho.env['PATH']}"
    (tacho.folder / "train.py").write_text(TRAIN)


@pytest.fixture(scope="module")
def named_runs(tmp_path_factory, nvml_library):
    """The runs that the manual's examples name."""
    with ExitStack() as cleanup:
        tacho = Tacho(tmp_path_factory.mktemp("named"), cleanup)
        tacho.env |= nvml.Driver(nvml_library, tacho.folder / "nvml-state").env
        prepare(tacho)
        for name in ("finetune", "calm-otter"):
            tacho.run(["python", "train.py", "1.5"], "--name", name)
    return tacho.home / "runs"


@pytest.mark.parametrize("page", list(filter(commands, PAGES)), ids=lambda page: page.name)
def test_every_command_works(tacho, driver, named_runs, page):
    prepare(tacho)
    shutil.copytree(named_runs, tacho.home / "runs")
    with network.loopback_only():
        sshd.configure_client(tacho).write_text("ProxyCommand false\n")
        for words in commands(page):
            check(tacho, words)


def check(tacho, words):
    typed = shlex.join(words)
    if words[0] == "ui":
        server = tacho.start(*words)
        assert "http://127.0.0.1:" in server.stdout.readline(), typed
        server.terminate()
        server.wait()
        return
    if words[0] == "stacks":
        tacho.run(["python", "train.py", "200"], "--detach")
        until(lambda: "training" in tacho("logs").stdout)
    if words[0] == "kernel":  # tests/real_jobs has Jupyter
        return
    is_elsewhere = bool(re.search("--target|--image|ray start|-- srun", typed))
    done = tacho(words[0], *["--dry-run"] * (is_elsewhere and words[0] == "run"), *words[1:])
    may_fail = words[0] != "run" and (is_elsewhere or NOT_HERE.search(typed) or "--since" in words)
    assert done.returncode in ((0, 1) if may_fail else (0,)), (typed, done.stderr)
    assert "Traceback" not in done.stderr, (typed, done.stderr)


def test_the_job_file_that_is_shown_is_accepted(tacho):
    (example,) = blocks(ROOT / "docs/job-file.md", "yaml")
    done = tacho("run", "-f", "-", "--dry-run", input=example)
    assert done.returncode == 0 and "1e-4" in done.stdout, done.stderr
