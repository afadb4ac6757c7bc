"""What running a job and watching one have in common: the record's folder, the sampler and the last step."""

from __future__ import annotations

import json
import os
import signal
import time
from contextlib import suppress
from typing import Any

from tachograph.common.log import redirect, warn
from tachograph.heap import budget, preload
from tachograph.record import create, layout, machine
from tachograph.record.events import Event, JobStarted, StartFailed, Unobserved
from tachograph.recorder.journal import Journal
from tachograph.recorder.plan import Plan
from tachograph.recorder.shared import STORE_TIMEOUT_SECONDS, SharedState
from tachograph.recorder.spawn import Inheritance, fork_helper
from tachograph.recorder.supervisor import conclusion
from tachograph.system import cgroups, linux, procfs

_LAST_SAMPLE_SECONDS, _SAMPLER_EXIT_SECONDS = 10, 1


class Session:
    """One recorder's folder, journal and sampler process."""

    def __init__(self, plan: Plan, inheritance: Inheritance) -> None:
        self.plan = plan
        self.inheritance = inheritance
        self.shared = SharedState()
        self.sampler_pid: int | None = None
        self._heap_folder: str | None = None
        self._metadata = {
            "place": machine.here()._asdict(),
            "started_at": time.time(),
            "uptime_origin": self.shared.origin,
            "monotonic_origin": time.monotonic(),
            "command": plan.command,
            "watching": plan.watch_pid is not None,
            "record": plan.record,
            "collect": plan.collect,
            "detailed": plan.detailed,
            "interval": plan.interval,
            "cpus_available": len(os.sched_getaffinity(0)),
            "limits_set": {"memory": plan.memory, "cpus": plan.cpus, "shm": plan.shm},
            "slurm_seconds_left": _slurm_seconds_left(plan.env),
            "is_detached": plan.detach,
            "slurm": plan.slurm,
            "is_launcher": plan.launched is not None,
            "tags": list(plan.tags),
        }
        self.folder: str | None = None
        try:
            folder = create.create_recorder_folder(plan.run_folder, plan.name, self._metadata)
            self._alive_lock = create.hold_alive_lock(folder)
            self.folder = folder
        except OSError as error:
            self.shared.warn_of_store(error)
        self.journal = Journal(self.folder, self.shared)

    def start_sampler(self, located: cgroups.Cgroups) -> None:
        if not (folder := self.folder) or not self.plan.record:
            return
        control, self._control = os.pipe()
        self._sampler_status, status = os.pipe()

        def sample() -> None:
            linux.leave_the_session("tacho-sampler", control, status, self._alive_lock)
            redirect(2)
            from tachograph.recorder.sampler import main  # here, so that the job does not wait for it

            main.run(self.plan, folder, located, self.shared, control)
            with suppress(BrokenPipeError):  # the supervisor has died
                os.write(status, b".")

        try:
            self.sampler_pid = fork_helper(sample)
        except OSError as error:
            self.journal.warn("sampler", f"cannot start sampling ({error.strerror}); the job goes on")
        os.close(control)
        os.close(status)

    def job_environment(self, memory_limit: int | None) -> dict[str, str]:
        """The job's environment, with the heap sampler if it is wanted and there is a sampler to read it."""
        env = dict(self.plan.env)
        if self.folder and self.plan.record:
            env["TACHO_MARKS"] = os.path.join(self.folder, layout.MARKS)
        if self.plan.heap and self.sampler_pid:
            try:
                # The heap sampler needs it. In an image trimmed of it, no preloaded program would start.
                linux.check_loadable("libdl.so.2")
                env, self._heap_folder = preload.prepare(env, memory_limit)
                env |= preload.for_stacks(self.sampler_pid) if self.plan.stacks else {}
            except OSError as error:
                warn(f"cannot sample the heap ({error}); the job goes on")
                self.journal.event(Unobserved(subject="the heap", reason=str(error), warned=True))
        return env

    def follow(self, pid: int, helpers: list[int], **readings: Any) -> JobStarted:
        """Records that the job has started, and tells the sampler."""
        top, own = procfs.stat_of(pid), procfs.stat_of(os.getpid())
        start = JobStarted(
            pid=pid,
            name=top.name if top else None,
            start_ticks=top.start_ticks if top else None,
            supervisor=os.getpid(),
            supervisor_start_ticks=own.start_ticks if own else None,
            helpers=helpers,
            heap_folder=self._heap_folder,
            heap_budget=budget.of(self._heap_folder) if self._heap_folder else None,
            **readings,
        )
        self.journal.event(start)
        self._send(json.dumps(vars(start)).encode() + b"\n")
        return start

    def sampler_died(self) -> None:
        self.sampler_pid = None
        self.journal.warn("sampler", "the sampler has died, so the timeline ends here; the job goes on")

    def stop_sampler(self) -> None:
        if self.sampler_pid:
            self._send(b"\n")
            os.kill(self.sampler_pid, signal.SIGCONT)
            if self._await_sampler(_LAST_SAMPLE_SECONDS) and self._await_sampler(_SAMPLER_EXIT_SECONDS):
                os.waitpid(self.sampler_pid, 0)
            else:
                os.kill(self.sampler_pid, signal.SIGKILL)  # not waited for: it may be stuck in the kernel
        if self._heap_folder:
            preload.remove(self._heap_folder)

    def conclude(self, ending: Event, is_terminating: bool = False, does_store_hang: bool = False) -> None:
        """Closes the record, and has the verdict given."""
        ended_at = self.shared.now()
        is_readable = not does_store_hang and self.journal.close(STORE_TIMEOUT_SECONDS)
        if not is_readable:
            warn("the store does not answer, so the record may be incomplete")
        elif self.plan.on_finding and self.plan.record and not isinstance(ending, StartFailed):
            from tachograph.recorder.finding_checks import FindingChecks, FindingHook

            FindingChecks(FindingHook(*self.plan.on_finding)).finish()
        goes_elsewhere = self.plan.is_one_of_several and isinstance(ending, StartFailed)
        if goes_elsewhere or not self.plan.after or (self.plan.is_followed and not self.plan.on_exit):
            return
        outcome = {
            "run_folder": self.plan.run_folder,
            "name": self.plan.name,
            "folder": self.folder if is_readable else None,
            "about": self._metadata,
            "ending": ending.as_json() | {"time": ended_at},
            "on_exit": self.plan.on_exit,
            "is_terminating": is_terminating,
        }
        conclusion.conclude(self.plan, self.inheritance, outcome)

    def _await_sampler(self, seconds: float) -> bool:
        """Whether the sampler signalled in time.

        It writes a byte when it has finished the record, and the pipe closes when it has exited.
        """
        if is_ready := bool(linux.readable([self._sampler_status], seconds)):
            os.read(self._sampler_status, 1)
        return is_ready

    def _send(self, line: bytes) -> None:
        if self.sampler_pid:
            with suppress(OSError):
                os.write(self._control, line)


def _slurm_seconds_left(env: dict[str, str]) -> float | None:
    end = env.get("SLURM_JOB_END_TIME", "")
    return int(end) - time.time() if end.isdecimal() else None
