"""Every GPU, and the job's memory on each."""

from __future__ import annotations

from tachograph.gpus import faults
from tachograph.gpus.nvml import Device, NoGpus, Nvml
from tachograph.record import machine
from tachograph.record.events import GPUS_SUBJECT, GpuFound, GpuLost, Unobserved, XidReported
from tachograph.record.tables import Gpu, Row, Tables
from tachograph.recorder.sampler.probes.base import EventQueue, Probe, Unavailable
from tachograph.recorder.sampler.probes.processes import ProcessesProbe

_REPEATED_XID_SECONDS = 10


class GpusProbe(Probe):
    """Reads every GPU through NVML, and records Xid errors and lost devices as events."""

    subject = GPUS_SUBJECT
    period = 0.45  # the driver averages utilization over a sixth of a second or more
    is_often_absent = True

    def __init__(self, processes: ProcessesProbe, events: EventQueue) -> None:
        self._processes = processes
        self._events = events
        self._nvml: Nvml | None = None
        self._lost: set[int] = set()
        self._last_xid: dict[tuple[int, int], float] = {}
        self._sees_host_pids = machine.here().sees_host_pids

    def read(self) -> Tables:
        nvml = self._nvml = self._nvml or self._open()
        now = self._events.now()
        for device, xid in nvml.new_xids():
            if now >= self._last_xid.get((device.index, xid), -_REPEATED_XID_SECONDS) + _REPEATED_XID_SECONDS:
                self._last_xid[device.index, xid] = now
                self._events.add(XidReported(id=device.index, xid=xid))
                faults.note(device.uuid, xid)
        users = {device: device.memory_by_pid() for device in nvml.devices}
        job = self._processes.pids
        # In a container, a pid that is not the job's may be one of the job's as the host numbers it.
        pids_are_ours = self._sees_host_pids or any(job.intersection(pids or ()) for pids in users.values())
        rows: dict[int, Row] = {}
        for device, by_pid in users.items():
            processes = memory = None
            if by_pid is not None and (pids_are_ours or not by_pid):
                held = [size for pid, size in by_pid.items() if pid in job]
                processes, memory = len(held), None if None in held else sum(filter(None, held))
            rows[device.index] = Gpu(**device.read()._asdict(), job_memory=memory, job_processes=processes)
            self._note_if_lost(device)
        return {Gpu: rows}

    def _open(self) -> Nvml:
        try:
            nvml = Nvml()
        except NoGpus as reason:
            raise Unavailable(str(reason)) from None
        if not nvml.listen_for_xids():
            self._events.add(Unobserved(subject="Xid errors", reason="the driver does not report them"))
        for device in nvml.devices:
            self._events.add(GpuFound(id=device.index, uuid=device.uuid, name=device.name))
        return nvml

    def _note_if_lost(self, device: Device) -> None:
        if device.is_lost and device.index not in self._lost:
            self._lost.add(device.index)
            self._events.add(GpuLost(id=device.index))
