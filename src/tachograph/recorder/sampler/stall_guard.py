"""Ends a job that has outlasted `--stall-timeout`, once every one of its nodes has."""

from __future__ import annotations

import threading
from contextlib import suppress
from pathlib import Path

from tachograph.common.errors import TachoError
from tachograph.common.log import warn
from tachograph.common.units import format_duration
from tachograph.record.event_log import EventReader, read_events
from tachograph.record.events import GpuGranted, JobStarted, PeersOverdue, StallTimedOut
from tachograph.record.run import StoredRun
from tachograph.record.tables import Overdue, Sample
from tachograph.recorder import stop
from tachograph.recorder.plan import Plan
from tachograph.recorder.sampler.probes.base import EventQueue, Probe
from tachograph.recorder.sampler.probes.collectives import CollectivesProbe
from tachograph.recorder.sampler.probes.processes import ProcessesProbe
from tachograph.recorder.sampler.stacks.stillness import Still
from tachograph.recorder.sampler.stall_timer import Signs, StallTimer
from tachograph.system.sockets import tcp_bytes

_GRACE_SECONDS = 5  # a hung job seldom saves anything, and its sampler is not waited for much longer
_PEERS_FRESH_SECONDS = 10


class StallGuard:
    """Adds `Overdue` to samples, by which the nodes of a run learn of each other."""

    def __init__(
        self, plan: Plan, folder: str, start: JobStarted, events: EventQueue, probes: list[Probe]
    ) -> None:
        assert plan.stall_timeout
        self._plan, self._timeout, self._folder = plan, plan.stall_timeout, folder
        self._start, self._events = start, events
        self._processes = next(it for it in probes if isinstance(it, ProcessesProbe))
        self._collectives = next((it for it in probes if isinstance(it, CollectivesProbe)), None)
        self._timer = StallTimer(self._timeout, plan.interval, lambda: tcp_bytes(self._processes.pids))
        self._timer.since = events.now()  # a wait for GPUs is no stall
        self._sidecar = EventReader(folder, "sidecar")
        self._ending: threading.Thread | None = None
        self._is_due = self._has_explained = False

    def warning(self, sample: Sample, still: Still | None, stepped_at: float | None) -> str | None:
        world = self._collectives.world_size if self._collectives else 0
        if self._is_due or not self._timer.is_overdue(sample, Signs(still, stepped_at, has_peers=world > 1)):
            return None
        ranks = self._collectives.ranks_seen if self._collectives else 0
        sample.tables[Overdue] = {0: Overdue(ranks)}
        elsewhere = self._ranks_overdue_elsewhere(sample.time)
        if elsewhere is None:
            return None
        if ranks + elsewhere < world:
            had_explained, self._has_explained = self._has_explained, True
            return None if had_explained else (
                "--stall-timeout has passed here, but the job is not ended, since some of its ranks are not "
                "recorded in this run and may be at work: start every node with one --run-id and TACHO_HOME"
            )  # fmt: skip
        self._is_due = True
        self._events.add(StallTimedOut(since=round(self._timer.since, 3), timeout=self._timeout))
        return (
            f"the job has made no progress for {format_duration(self._timeout)}, so --stall-timeout ends it"
        )

    def act(self) -> None:
        """Call it once the sample and its events are stored."""
        if self._is_due and not self._ending:
            alive = {pid: it.stat.start_ticks for pid, it in self._processes.members.items()}
            self._ending = threading.Thread(target=self._end, args=[alive], daemon=True)
            self._ending.start()

    def finish(self) -> None:
        """Workers may outlast the top process, and would keep their GPUs."""
        if self._ending:
            self._ending.join(_GRACE_SECONDS + 1)

    def _end(self, alive: dict[int, int]) -> None:
        granted = (
            it.mps_pipe for it in read_events(self._folder, "supervisor") if isinstance(it, GpuGranted)
        )
        try:
            stop.terminate(self._start, alive, _GRACE_SECONDS, next(granted, None))
        except TachoError as error:
            warn(str(error))

    def _ranks_overdue_elsewhere(self, now: float) -> int | None:
        """None while another node of the run may be at work."""
        if self._plan.nodes > 1:
            told = [it for it in self._sidecar.read() if isinstance(it, PeersOverdue)]
            return told[-1].ranks if told and now - told[-1].time < _PEERS_FRESH_SECONDS else None
        others = []
        with suppress(OSError, TachoError):  # a container sees only its own recorder
            found = StoredRun.open(Path(self._plan.run_folder)).recordings()
            others = [it for it in found if it.folder.name != Path(self._folder).name and not it.is_launcher]
        if len(others) + 1 < ((self._plan.slurm or {}).get("tasks") or 0):
            return None
        ranks = 0
        for other in others:
            last = other.samples.last()
            if row := last and last.rows(Overdue).get(0):
                ranks += row.ranks
            elif other.is_running:
                return None
            else:
                ranks += len({it.rank for it in other.processes.values()} - {None})
        return ranks
