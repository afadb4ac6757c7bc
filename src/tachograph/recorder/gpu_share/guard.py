"""Holds a running job to its GPU share."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import suppress

from tachograph.common.errors import TachoError
from tachograph.common.log import warn
from tachograph.gpus import faults, inventory, ledger, mps, pids, xids
from tachograph.gpus.device import Device
from tachograph.gpus.grant import Grant
from tachograph.gpus.nvml import NoGpus, Nvml
from tachograph.gpus.watchdog import Breach, Watchdog, memory_of
from tachograph.record.events import Event, GpuShareExceeded, JobStarted, MpsJoined, Warned
from tachograph.recorder import stop
from tachograph.system import procfs
from tachograph.system.process_tree import ProcessTree

_TERM_TO_KILL_SECONDS = 10
_CHECKS_PER_GRACE = 4
_MIN_PERIOD_SECONDS, _MAX_PERIOD_SECONDS = 0.05, 1.0
_CONFIRMING_CHECKS = 3  # a process that is starting or ending is in one list and not the other


class _Debouncer:
    """A condition that counts only once it has held at several checks in a row."""

    def __init__(self) -> None:
        self._checks = 0

    @property
    def has_fired(self) -> bool:
        return self._checks >= _CONFIRMING_CHECKS

    def fires(self, holds: bool) -> bool:
        """True only once, at the check that confirms the condition."""
        if self.has_fired:
            return False
        self._checks = self._checks + 1 if holds else 0
        return self.has_fired


class GpuShareGuard:
    """Watches a job's GPU memory, warns when it is over its share, and stops it if that lasts."""

    def __init__(
        self,
        grant: Grant,
        grace: float,
        start: JobStarted,
        nvml: Nvml | None,
        event: Callable[[Event], None],
        stop_other_users_job: Callable[[], None] | None = None,
    ) -> None:
        """`stop_other_users_job` is a way to stop a job that we may not signal."""
        self.period = max(_MIN_PERIOD_SECONDS, min(_MAX_PERIOD_SECONDS, grace / _CHECKS_PER_GRACE))
        self._grant = grant
        self._start = start
        self._event = event
        self._stop_other_users_job = stop_other_users_job
        self._watchdog = Watchdog(grant, grace)
        self._tree = ProcessTree(start.pid, start.start_ticks or 0, start.supervisor, start.helpers)
        self._job: dict[int, int] = {}
        self._unstoppable = _Debouncer()
        self._unattributed = _Debouncer()
        self._strayed = _Debouncer()
        self._outside_mps = _Debouncer()
        self._joined: set[int] = set()
        self._nvml = nvml
        self._devices: dict[str, Device] = {}
        self._faulty: set[int] = set()
        try:
            self._nvml = nvml or Nvml()
            self._nvml.listen_for_xids()
            self._devices = inventory.devices_by_uuid(self._nvml)
            noted = faults.noted(self._nvml)
            self._faulty = {it.index for it in self._nvml.devices if it.uuid in noted or it.needs_recovery()}
        except (NoGpus, OSError) as reason:
            if grant.parts:
                self._warn("gpu_unwatched", f"cannot watch the GPU share from here ({reason})")

    def check(self, on_stopping: Callable[[], None] = lambda: None) -> None:
        """Checks the job once. Call it every `period` seconds."""
        if not self._nvml or not self._devices:
            return
        self._read_xids(self._nvml)
        # The driver first: a process that it lists has then been found by the time that we ask whose it is.
        listed = {uuid: device.memory_by_pid() for uuid, device in self._devices.items()}
        job = self._find_job()
        used = {uuid: self._use_of(uuid, job, by_pid) for uuid, by_pid in listed.items()}
        self._check_attribution(used)
        for breach in self._watchdog.check(time.monotonic(), used):
            if not breach.must_stop:
                self._warn("gpu_share", breach.text)
            elif self._can_stop():
                on_stopping()
                self._stop(breach, processes=sum(pid in job for pid in listed[breach.uuid] or ()))
                return
        if self._grant.mps_pipe:
            ours = [listed.get(portion.uuid) or {} for portion in self._grant.gpus]
            self._check_mps({pid for by_pid in ours if pids.are_ours(by_pid) for pid in by_pid if pid in job})

    def _read_xids(self, nvml: Nvml) -> None:
        for device, xid in nvml.new_xids():
            faults.note(device.uuid, xid)
            if xids.needs_reset(xid):
                self._faulty.add(device.index)
        own = {self._devices[it.uuid].index for it in self._grant.gpus if it.uuid in self._devices}
        if (others := self._faulty - own) - nvml.released:  # which cannot be reset while we have them open
            with suppress(NoGpus, OSError):
                nvml.reopen(without=others)
            self._devices = inventory.devices_by_uuid(nvml)

    def _can_stop(self) -> bool:
        top = self._start.pid
        if not procfs.is_alive(top, self._start.start_ticks):
            return False
        is_barred = not self._stop_other_users_job and not stop.may_signal(top)
        if self._unstoppable.fires(is_barred):
            self._warn(
                "gpu_unstoppable",
                "the job stays over its GPU share, but runs as another user and cannot be stopped from here: "
                f"run `sudo kill {top}`",
            )
        return not is_barred

    def _stop(self, breach: Breach, processes: int) -> None:
        self._event(
            GpuShareExceeded(
                uuid=breach.uuid,
                used=breach.used,
                share=breach.share,
                grace=breach.grace,
                processes=processes,
            )
        )
        warn(breach.text)
        try:
            if self._stop_other_users_job and not stop.may_signal(self._start.pid):
                self._stop_other_users_job()
            else:
                stop.terminate(self._start, self._job, _TERM_TO_KILL_SECONDS, self._grant.mps_pipe)
        except TachoError as error:
            self._warn("gpu_unstoppable", str(error))

    def _use_of(self, uuid: str, job: dict[int, int], by_pid: dict[int, int | None] | None) -> int | None:
        used = memory_of(job, by_pid)
        if by_pid and self._watchdog.is_over(uuid, used):  # only then is the ledger worth reading
            with suppress(OSError):
                inner = ledger.in_inner_shares(by_pid, uuid, job, self._start.pid)
                return memory_of(job.keys() - inner, by_pid)
        return used

    def _find_job(self) -> dict[int, int]:
        if not procfs.is_alive(self._start.supervisor, self._start.supervisor_start_ticks):
            self._tree.adopter = None
        self._job = self._tree.living(self._job)
        return self._job

    def _check_attribution(self, used: dict[str, int | None]) -> None:
        """Warns if the job's use cannot be told from others', or is on a GPU that it has no share of."""
        if self._unattributed.fires(any(used.get(part.uuid) is None for part in self._grant.parts)):
            unconfirmed = ", and its joining MPS is unconfirmed" if self._grant.mps_pipe else ""
            self._warn(
                "gpu_unwatched",
                "the driver does not show here how much GPU memory is this job's, so the job will not be "
                f"stopped for exceeding its share{unconfirmed}",
            )
        granted = {portion.uuid for portion in self._grant.gpus}
        strayed = [uuid for uuid, size in used.items() if size and uuid not in granted]
        if self._strayed.fires(bool(strayed)):
            self._warn(
                "gpu_strayed",
                f"the job is using {strayed[0]}, of which it has no share: does it set CUDA_VISIBLE_DEVICES?",
            )

    def _check_mps(self, on_gpu: set[int]) -> None:
        """Confirms that the job has joined MPS. CUDA silently runs without limits if it cannot."""
        if self._outside_mps.has_fired:
            return
        if on_gpu - self._joined:
            clients = on_gpu.intersection(mps.clients(self._grant.mps_pipe or "") or ())
            if clients and not self._joined:
                self._event(MpsJoined())
                warn("the job has joined MPS")
            self._joined = clients
        outside = sorted(on_gpu - self._joined)
        if self._outside_mps.fires(bool(outside)):
            self._warn(
                "mps",
                f"pid {outside[0]} uses the GPU but has not joined MPS, whose limits therefore do not apply "
                f"to it: read the log of the daemon at {self._grant.mps_pipe}",
            )

    def _warn(self, topic: str, text: str) -> None:
        self._event(Warned(topic=topic, text=text))
        warn(text)
