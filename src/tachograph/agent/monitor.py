"""Reads the GPUs again and again, and decides which of them are fit to be offered."""

from __future__ import annotations

import time
from typing import NamedTuple, NoReturn

from tachograph.agent import cdi, devices
from tachograph.agent.lifetime import Lifetime, log
from tachograph.cluster.api import Object
from tachograph.common.errors import TachoError
from tachograph.gpus import faults, inventory
from tachograph.gpus.inventory import GpuInfo
from tachograph.gpus.nvml import NoGpus, Nvml

_HUNG_AFTER_INTERVALS = 30
_RECHECK_INTERVALS = 30  # between looks at a faulty GPU, which is otherwise kept closed
_FIRST_READING_SECONDS = 120  # a driver that is not in persistence mode is slow to wake
_POLL_SECONDS = 0.02


class NodeGpus(NamedTuple):
    """One reading of the node's GPUs, and the devices to publish for it."""

    time: float
    gpus: dict[str, GpuInfo]  # by device name
    offered: list[Object]  # one with a "fault" is only reported


class GpuMonitor:
    """Reads the GPUs on a thread of its own, since a call into the driver may hang."""

    def __init__(self, specs: cdi.CdiSpecs, interval: float, lifetime: Lifetime) -> None:
        self._specs = specs
        self._interval = interval
        self._lifetime = lifetime
        self._is_hung = False
        self.latest = NodeGpus(0, {}, [])

    def start(self) -> None:
        """Starts the thread, and returns once there is a reading."""
        self._lifetime.spawn(self._run)
        deadline = time.monotonic() + _FIRST_READING_SECONDS
        while not self.latest.time:
            if time.monotonic() > deadline:
                raise TachoError("the NVIDIA driver does not answer: check `nvidia-smi` on the node")
            self._lifetime.pause(_POLL_SECONDS)

    def offered(self) -> list[Object]:
        is_hung = time.monotonic() - self.latest.time > _HUNG_AFTER_INTERVALS * self._interval
        if is_hung and not self._is_hung:
            log.error("the NVIDIA driver has stopped answering, so no GPU is offered until it does")
        self._is_hung = is_hung
        return [] if is_hung else self.latest.offered

    def _run(self) -> NoReturn:
        try:
            nvml = Nvml()
        except NoGpus as error:
            raise TachoError(
                f"{error}: run the agent only on GPU nodes, under NVIDIA's container runtime"
            ) from None
        if not self._specs.nvidia_devices():
            raise TachoError(
                f"there is no CDI specification of {cdi.NVIDIA_KIND}: {cdi.REMEDY}. {cdi.OPERATOR_REMEDY}"
            )
        nvml.listen_for_xids()
        opened_at = time.monotonic()
        while True:
            for device, xid in nvml.new_xids():
                faults.note(device.uuid, xid)
            if nvml.released and time.monotonic() - opened_at > _RECHECK_INTERVALS * self._interval:
                nvml.reopen()
                opened_at = time.monotonic()
            injectable = self._specs.nvidia_devices()
            read = inventory.read(nvml, faults.noted(nvml))
            found = [self._judge(gpu, injectable) for gpu in read]
            found += [gpu for gpu in self.latest.gpus.values() if gpu.index in nvml.released]
            if idle := _faulty_and_idle(read):  # the driver refuses to reset a GPU that anyone has open
                nvml.reopen(without=idle | nvml.released)
            gpus = {devices.name_of(gpu): gpu for gpu in sorted(found, key=lambda gpu: gpu.index)}
            offered = [devices.describe(gpu) for gpu in gpus.values() if gpu.healthy]
            withheld = [devices.describe(gpu) | {"fault": gpu.fault} for gpu in gpus.values() if gpu.fault]
            self.latest = NodeGpus(time.monotonic(), gpus, offered + withheld)
            self._lifetime.pause(self._interval)

    def _judge(self, gpu: GpuInfo, injectable: set[str]) -> GpuInfo:
        before = self.latest.gpus.get(devices.name_of(gpu))
        if before and before.memory_capacity:
            # Shares were cut from that figure, so neither a failed reading nor the driver's reserve moves it.
            gpu = gpu._replace(memory_capacity=before.memory_capacity, memory_total=before.memory_total)
        if gpu.healthy and gpu.compute_mode == "prohibited":
            gpu = gpu._replace(fault="its compute mode is Prohibited")
        if gpu.healthy and gpu.uuid not in injectable:
            gpu = gpu._replace(fault=f"no CDI specification has a device named by its UUID: {cdi.REMEDY}")
        if gpu.fault and gpu.fault != (before and before.fault):
            log.error("%s (%s) is not offered: %s", gpu.label, gpu.uuid, gpu.fault)
        return gpu


def _faulty_and_idle(gpus: list[GpuInfo]) -> set[int]:
    """The indexes of the GPUs of which no part is healthy or in use."""
    needed = {gpu.index for gpu in gpus if gpu.healthy or gpu.memory_by_pid}
    return {gpu.index for gpu in gpus} - needed
