"""The real `tacho` command, with a store of its own."""

import csv
import io
import json
import os
import signal
import subprocess
import sys
import textwrap
import time
from contextlib import suppress
from pathlib import Path

from tachograph.record.events import JobStarted
from tachograph.record.run import StoredRun
from tachograph.system import procfs

TACHO = os.environ.get("TEST_TACHO") or str(Path(sys.executable).with_name("tacho"))


def until(condition, seconds=30):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return value


def python(code):
    return [sys.executable, "-c", textwrap.dedent(code)]


def is_alive(pid):
    stat = procfs.stat_of(pid)
    return stat is not None and not stat.has_ended


def kinds(verdict):
    """The kinds of a verdict's findings. It may be a `Verdict` or its JSON."""
    if isinstance(verdict, dict):
        return {finding["kind"] for finding in verdict["findings"]}
    return {finding.kind for finding in verdict.findings}


def _kill_group(process):
    """Killing tacho alone would leave its job running, as it is meant to."""
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGKILL)


class Tacho:
    def __init__(self, folder, cleanup):
        self.folder = folder
        self.home = folder / "home"
        self.other_homes = []  # of targets, whose jobs are ended with the test too
        self.env = {
            name: value for name, value in os.environ.items() if not name.startswith(("SLURM_", "TACHO_"))
        }
        self.env["TACHO_HOME"] = str(self.home)
        self._cleanup = cleanup
        cleanup.callback(self._end_recorded_processes)

    def __call__(self, *arguments, within=(), **options):
        defaults = {"env": self.env, "cwd": self.folder, "text": True, "timeout": 100}
        if "input" not in options:
            defaults["stdin"] = subprocess.DEVNULL
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.run([*within, TACHO, *map(str, arguments)], **defaults | pipes | options)

    def run(self, command, *flags, **options):
        return self("run", *flags, "--", *command, **options)

    def start(self, *arguments, within=(), **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        defaults = {"env": self.env, "cwd": self.folder, "text": True, "start_new_session": True}
        process = subprocess.Popen([*within, TACHO, *map(str, arguments)], **defaults | pipes | options)
        self._cleanup.enter_context(process)
        self._cleanup.callback(self._end_recorded_processes)
        self._cleanup.callback(_kill_group, process)
        return process

    def why(self, *run):
        done = self("why", "--json", *run)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def verdict_of(self, command, *flags, **options):
        self.run(command, *flags, **options)
        return self.why()

    def rows(self, *flags):
        done = self("export", "--format", "csv", *flags)
        assert done.returncode == 0, done.stderr
        return list(csv.DictReader(io.StringIO(done.stdout)))

    def values(self, metric, *flags):
        return [float(row["value"]) for row in self.rows(*flags) if row["metric"] == metric]

    def recordings(self, home=None):
        runs = [
            StoredRun.open(manifest.parent) for manifest in (home or self.home).glob("runs/*/manifest.json")
        ]
        return sorted(
            (found for run in runs for found in run.recordings()), key=lambda found: found.started_at
        )

    def started(self):
        """The latest run's start event, with the pids of the job and our helpers."""
        start = until(lambda: (found := self.recordings()) and found[-1].first(JobStarted))
        return vars(start) | dict(zip(("sampler", "copier", "listener", "inner_listener"), start.helpers))

    def sampled(self, count=2):
        until(lambda: (found := self.recordings()) and len(list(found[-1].samples)) >= count)

    def _end_recorded_processes(self):
        with suppress(Exception):  # some tests damage the store
            for recording in [it for home in (self.home, *self.other_homes) for it in self.recordings(home)]:
                for process in recording.processes.values() if recording.is_here else ():
                    if procfs.is_alive(process.pid, process.start_ticks):
                        os.kill(process.pid, signal.SIGKILL)
