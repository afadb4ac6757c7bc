"""What the job was run with. It is read once the job has started, and so never delays it."""

from __future__ import annotations

import os
import re
import shutil
import threading
from contextlib import suppress
from typing import Any

from tachograph.gpus.state import user_name
from tachograph.record import provenance
from tachograph.record.tables import Tables
from tachograph.recorder.plan import Plan
from tachograph.recorder.sampler.probes.base import EventQueue, Probe
from tachograph.recorder.sampler.probes.gpus import GpusProbe
from tachograph.recorder.sampler.probes.processes import ProcessesProbe
from tachograph.system import installed, procfs

_PYTHON = re.compile(r"python[\d.]*t?")
_SCHEDULER_IDS = "SLURM_CLUSTER_NAME SLURM_JOB_PARTITION PBS_JOBID LSB_JOBID"
_CANDIDATES = 8  # of the job's processes, those that have used most CPU
_GIT_AT_THE_END_SECONDS = 0.5


class ProvenanceProbe(Probe):
    """Looks again at growing gaps, since a script may run other Pythons before the one that trains."""

    subject = "what it was run with"

    def __init__(
        self,
        plan: Plan,
        pid: int,
        processes: ProcessesProbe,
        gpus: GpusProbe,
        events: EventQueue,
        folder: str,
    ) -> None:
        self._plan, self._pid, self._processes, self._gpus = plan, pid, processes, gpus
        self._events, self._folder = events, folder
        self._git: threading.Thread | None = None
        self._stored: dict[str, Any] = {}
        self._described: int | None = None
        self._due = 0.0

    def read(self, is_last: bool = False) -> Tables:
        now = self._events.now()
        if now >= self._due or is_last:
            self._due = 2 * now
            found = {} if self._git else self._at_the_start()
            self._store(found | self._of_the_python(is_last) | {"driver": self._gpus.driver_version})
        return {}

    def read_last(self) -> Tables:
        self.read(is_last=True)
        if self._git:
            self._git.join(_GIT_AT_THE_END_SECONDS)
        return {}

    def _at_the_start(self) -> dict[str, Any]:
        env, workdir = self._plan.env, os.getcwd()
        if self._plan.watch_pid or self._plan.checkout:
            env = _environment_of(self._pid) or env
            with suppress(OSError):
                workdir = os.readlink(f"/proc/{self._pid}/cwd")
        self._git = threading.Thread(target=self._read_git, args=[workdir], daemon=True)
        with suppress(RuntimeError):  # the job has used up the limit on threads
            self._git.start()
        processor = re.search(rb"model name\s*: (.*)", procfs.read("/proc/cpuinfo"))
        return {
            "workdir": workdir,
            "user": user_name(os.getuid()),
            "env": provenance.tuning_variables(env),
            "scheduler": {name.lower(): env[name] for name in _SCHEDULER_IDS.split() if name in env},
            "machine": {
                "cpu": processor and processor[1].decode(errors="replace"),
                "kernel": os.uname().release,
            },
        }

    def _read_git(self, workdir: str) -> None:
        folder = workdir
        while not os.path.lexists(os.path.join(folder, ".git")):  # which spares most jobs a process
            if folder == (folder := os.path.dirname(folder)):
                return
        from tachograph.system import git

        with suppress(OSError):
            provenance.add(self._folder, **git.state_of(workdir))

    def _of_the_python(self, is_last: bool) -> dict[str, Any]:
        members = sorted(self._processes.members.values(), key=lambda it: -(it.row.cpu_ms or 0))
        for pid in (it.pid for it in members[:_CANDIDATES]):
            if pid == self._described:
                return {}
            with suppress(OSError):
                real, env = os.readlink(f"/proc/{pid}/exe"), _environment_of(pid)
                started_as = os.fsdecode(procfs.read(f"/proc/{pid}/cmdline").partition(b"\0")[0])
                if env and _PYTHON.fullmatch(os.path.basename(real)):
                    self._described = pid
                    return _describe(started_as, real, env) | {"env": provenance.tuning_variables(env)}
        if is_last and self._described is None and _PYTHON.fullmatch(os.path.basename(self._plan.command[0])):
            return _describe(self._plan.command[0], None, self._plan.env)  # it ended before it was seen
        return {}

    def _store(self, found: dict[str, Any]) -> None:
        news = {name: value for name, value in found.items() if value != self._stored.get(name)}
        if news:
            self._stored |= news
            with suppress(OSError):  # the samples' writer tells of a full store
                provenance.add(self._folder, **news)


def _describe(started_as: str, real: str | None, env: dict[str, str]) -> dict[str, Any]:
    path = shutil.which(started_as, path=env.get("PATH"))
    is_the_same = path and (real is None or os.path.realpath(path) == real)
    executable = os.path.abspath(path) if path and is_the_same else real
    return installed.describe(executable, env) if executable else {}


def _environment_of(pid: int) -> dict[str, str]:
    entries = (entry.partition("=") for entry in os.fsdecode(procfs.read(f"/proc/{pid}/environ")).split("\0"))
    return {name: value for name, _, value in entries if name}
