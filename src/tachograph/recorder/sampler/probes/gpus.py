"""Every GPU and MIG instance, and the job's memory on each."""

from __future__ import annotations

import math
import os
from contextlib import suppress

from tachograph.common.log import warn
from tachograph.gpus import faults, ledger, xids
from tachograph.gpus.device import Device
from tachograph.gpus.nvml import NoGpus, Nvml
from tachograph.record import machine
from tachograph.record.events import GPUS_SUBJECT, GpuFound, GpuLost, Unobserved, Warned, XidReported
from tachograph.record.tables import Gpu, Row, Tables
from tachograph.recorder.sampler.probes.base import EventQueue, Probe, Unavailable
from tachograph.recorder.sampler.probes.processes import ProcessesProbe

_REPEATED_XID_SECONDS = 10
_FIRST_INSTANCE_KEY = 100  # above any GPU's index
_FAULTY_HELD_SECONDS = 30  # after the job was last on it, or for the job to choose its GPUs
# Of GPUs that NVML does not show, as in a container that was started without them.
_OTHER_SIGNS = {
    "/proc/driver/nvidia": "the machine has NVIDIA's driver, but it shows no GPU here",
    "/dev/kfd": "only NVIDIA's are read",
}


class GpusProbe(Probe):
    """Reads every GPU through NVML, and records Xid errors and lost devices as events."""

    subject = GPUS_SUBJECT
    period = 0.45  # the driver averages utilization over a sixth of a second or more
    is_often_absent = True

    def __init__(self, processes: ProcessesProbe, events: EventQueue, has_share: bool) -> None:
        self.keys: dict[str, int] = {}  # by UUID, as CUDA gives it
        self.job_memory: dict[int, int] = {}  # of each of the job's processes, on any one GPU
        self.driver_version: str | None = None
        self._processes = processes
        self._events = events
        self._nvml: Nvml | None = None
        self._devices: dict[int, Device] = {}
        self._lost: set[int] = set()
        self._faulty: set[int] = set()
        self._used_at: dict[int, float] = {}
        self._has_share = has_share
        self._last_xid: dict[tuple[int, int], float] = {}
        self._sees_host_pids = machine.here().sees_host_pids

    def read(self) -> Tables:
        nvml = self._nvml = self._nvml or self._open()
        now = self._events.now()
        self._read_xids(nvml, now)
        self._let_go_of_faulty(nvml, now)
        users = {key: device.memory_by_pid() for key, device in self._devices.items()}
        job = self._processes.pids
        # In a container, a pid that is not the job's may be one of the job's as the host numbers it.
        pids_are_ours = self._sees_host_pids or any(job.intersection(pids or ()) for pids in users.values())
        rows: dict[int, Row] = {}
        job_memory: dict[int, int] = {}
        for key, by_pid in users.items():
            device, processes, memory = self._devices[key], None, None
            if by_pid is not None and (pids_are_ours or not by_pid):
                held = {pid: size for pid, size in by_pid.items() if pid in job}
                processes = len(held)
                memory = None if None in held.values() else sum(filter(None, held.values()))
                job_memory |= {
                    pid: size for pid, size in held.items() if size and size > job_memory.get(pid, 0)
                }
            rows[key] = Gpu(**device.read()._asdict(), job_memory=memory, job_processes=processes)
            if processes:
                if device.index not in self._used_at and not self._has_share:
                    self._warn_if_booked(device)
                self._used_at[device.index] = now
            self._note_if_lost(key, device)
        self.job_memory = job_memory
        return {Gpu: rows}

    def _open(self) -> Nvml:
        try:
            nvml = Nvml()
        except NoGpus as reason:
            present = (text for path, text in _OTHER_SIGNS.items() if os.path.exists(path))
            raise Unavailable(next(present, str(reason))) from None
        if not nvml.listen_for_xids():
            self._events.add(Unobserved(subject="Xid errors", reason="the driver does not report them"))
        self.driver_version = nvml.driver_version()
        self._find_devices(nvml)
        with suppress(OSError):
            noted = faults.noted(nvml)
            self._faulty = {it.index for it in nvml.devices if it.uuid in noted or it.needs_recovery()}
        return nvml

    def _find_devices(self, nvml: Nvml) -> None:
        """In MIG mode, only an instance tells of memory and processes."""
        self._devices = {}
        for gpu in nvml.devices:
            if gpu.instances == []:
                reason = "it is in MIG mode, and no instance is visible from here"
                self._events.add(Unobserved(subject=f"the memory of GPU {gpu.index}", reason=reason))
            for device in (gpu, *(gpu.instances or ())):
                name, parent = device.uuid.partition("-")[2], None if device is gpu else gpu.index
                if name not in self.keys:
                    self.keys[name] = gpu.index if device is gpu else _FIRST_INSTANCE_KEY + len(self.keys)
                    found = GpuFound(id=self.keys[name], uuid=device.uuid, name=device.name, parent=parent)
                    self._events.add(found)
                self._devices[self.keys[name]] = device

    def _read_xids(self, nvml: Nvml, now: float) -> None:
        for source, xid in nvml.new_xids():
            faults.note(source.uuid, xid)
            if xids.needs_reset(xid):
                self._faulty.add(source.index)
            for key, device in self._devices.items():
                is_new = now >= self._last_xid.get((key, xid), -_REPEATED_XID_SECONDS) + _REPEATED_XID_SECONDS
                if is_new and (device is source or device in (source.instances or ())):
                    self._last_xid[key, xid] = now
                    self._events.add(XidReported(id=key, xid=xid))

    def _let_go_of_faulty(self, nvml: Nvml, now: float) -> None:
        """The driver refuses to reset a GPU that anyone has open."""
        has_chosen = bool(self._used_at) or now > _FAULTY_HELD_SECONDS
        unused = {
            it
            for it in self._faulty
            if has_chosen and now - self._used_at.get(it, -math.inf) > _FAULTY_HELD_SECONDS
        }
        if unused - nvml.released:
            for index in sorted(unused - nvml.released):
                reason = "it was closed, since it needs a reset"
                self._events.add(Unobserved(subject=f"the rest of GPU {index}", reason=reason))
            nvml.reopen(without=unused | nvml.released)
            self._find_devices(nvml)

    def _warn_if_booked(self, device: Device) -> None:
        """A job without a share may be inside one that has."""
        with suppress(OSError):
            entries = ledger.entries()
            holders = [it for it in entries if any(portion.uuid == device.uuid for portion in it.portions)]
            if holders and not ledger.enclosing(holders):
                text = (
                    f"the job is using GPU {device.index}, of which {holders[0].user}'s {holders[0].name} "
                    "holds a share: book one with --gpus or --gpu-memory, or either may run out of memory"
                )
                self._events.add(Warned(topic="gpu_unbooked", text=text))
                warn(text)

    def _note_if_lost(self, key: int, device: Device) -> None:
        if device.is_lost and key not in self._lost:
            self._lost.add(key)
            self._events.add(GpuLost(id=key))
