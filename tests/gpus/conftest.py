import json
import os
import signal
from contextlib import suppress

import pytest

from tachograph.gpus import pids
from tachograph.record.tables import Gpu
from tests.helpers import needs
from tests.helpers.command import is_alive, until
from tests.helpers.waiting import await_sample

# It waits for a line, and then runs it.
SHELL = ["sh", "-c", 'echo $$ "$TACHO_GPU_UUIDS"; read -r line; eval "$line"']


class Job:
    """A run whose job is a shell that waits to be told what to do."""

    def __init__(self, machine, name, flags, **options):
        self._machine = machine
        self.name = name
        self.process = machine.tacho.start(
            "run", "--no-heap", "--name", name, *flags, "--", *SHELL, **options
        )

    def started(self):
        line = self.process.stdout.readline()
        assert line, self.process.stderr.read()
        pid, _, uuids = line.strip().partition(" ")
        self.pid, self.uuids = int(pid), uuids.split(",")
        return self

    def event(self, kind, **fields):
        return until(
            lambda: next((each for each in self.events(kind) if fields.items() <= each.items()), None)
        )

    def events(self, kind):
        runs = self._machine.tacho.home.glob("runs/*/manifest.json")
        folders = {path.parent for path in runs if json.loads(path.read_text())["name"] == self.name}
        recordings = [each for each in self._machine.tacho.recordings() if each.folder.parents[1] in folders]
        return [
            event.as_json() for recording in recordings for event in recording.events if event.kind == kind
        ]

    def tell(self, line):
        self.process.stdin.write(line + "\n")
        self.process.stdin.flush()

    def end(self, line="true"):
        """What tacho said."""
        return self.process.communicate(line + "\n", timeout=60)[1]

    def kill_tacho(self):
        start = self.event("start")
        kill(*reversed(start["helpers"]), start["supervisor"])


def kill(*doomed):
    for pid in doomed:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    until(lambda: not any(map(is_alive, doomed)))


class Machine:
    def __init__(self, tacho, driver):
        self.tacho = tacho
        self.driver = driver
        for name in [name for name in tacho.env if name.startswith(("CUDA_", "PYTORCH_", "XLA_", "TF_"))]:
            del tacho.env[name]
        tacho.env["CUDA_MPS_PIPE_DIRECTORY"] = str(tacho.folder / "mps")

    def hold(self, name, *flags, **options):
        return Job(self, name, flags, **options).started()

    def queue(self, name, *flags, **options):
        job = Job(self, name, [*flags, "--wait", "90s"], **options)
        job.event("gpu_wait")
        return job

    def ask(self, *flags, command=("printenv", "TACHO_GPU_UUIDS"), **options):
        return self.tacho.run(command, "--no-record", *flags, **options)

    def environment(self, *flags):
        done = self.ask(*flags, command=["env", "-0"])
        assert done.returncode == 0, done.stderr
        return dict(entry.split("=", 1) for entry in done.stdout.split("\0") if entry), done.stderr

    def gpus(self):
        done = self.tacho("gpus", "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def await_job_memory(self, size):
        """Until the latest run's record shows it."""
        await_sample(self.tacho, lambda sample: sample.row(Gpu).job_memory == size)

    def holders(self):
        return [[share["name"] for share in gpu["shares"]] for gpu in self.gpus()]


@pytest.fixture
def host_pids():
    """Elsewhere the fake driver's pids are not believed, since no job has a real device open."""
    if not pids.are_the_hosts():
        needs.missing("the host's pid namespace")


@pytest.fixture
def machine(tacho, driver):
    return Machine(tacho, driver)
