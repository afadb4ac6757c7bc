"""The devices that a job can be given, as the driver describes them. It knows nothing of shares."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from tachograph.gpus.device import LOST, Device, placeholder_uuid
from tachograph.gpus.nvml import Nvml

COMPUTE_UNITS = 100

_NO_INSTANCE = (
    "it is in MIG mode, and no instance is visible: make one, or in a container set "
    "NVIDIA_MIG_MONITOR_DEVICES=all, which needs SYS_ADMIN"
)


class GpuInfo(NamedTuple):
    """A GPU, or a MIG instance."""

    uuid: str
    index: int  # type: ignore[assignment]  # as in nvidia-smi
    name: str | None = None
    fault: str | None = None
    memory_total: int | None = None
    memory_capacity: int | None = None  # the total, less what the driver reserves
    memory_used: int | None = None
    memory_by_pid: Mapping[int, int | None] | None = None
    memory_for_display: int = 0  # of processes that only draw
    compute_mode: str | None = None
    compute_capability: str | None = None
    pci_bus_id: str | None = None
    driver_version: str | None = None
    mig_parent: str | None = None  # the UUID of the GPU that it is part of
    mig_ids: str | None = None  # "GPU instance/compute instance"
    has_uuid: bool = True  # if not, `uuid` is a placeholder, and CUDA cannot open the GPU
    utilization: int | None = None
    is_numa_node: bool = False

    @property
    def healthy(self) -> bool:
        return self.fault is None

    @property
    def label(self) -> str:
        return f"GPU {self.index}" + (f" MIG {self.mig_ids}" if self.mig_parent else "")


def read(nvml: Nvml, faults: Mapping[str, str] | None = None) -> list[GpuInfo]:
    """Every GPU, or its MIG instances.

    `faults` has, by UUID, what only a listener could know: Xids leave no trace in NVML.
    """
    driver_version = nvml.driver_version()
    gpus = [GpuInfo(placeholder_uuid(index), index, fault=LOST, has_uuid=False) for index in nvml.unreachable]
    for device in nvml.devices:
        instances = device.mig_instances()
        parts = [_describe(part) for part in instances or [device]]
        if instances:
            parts = [
                part._replace(mig_parent=device.uuid, mig_ids=instance.mig_ids())
                for part, instance in zip(parts, instances)
            ]
        mode, capability, bus = device.compute_mode(), device.compute_capability(), device.pci_bus_id()
        fault = device.fault() or (faults or {}).get(device.uuid)
        gpus += [
            part._replace(
                fault=fault or (_NO_INSTANCE if instances == [] else (faults or {}).get(part.uuid)),
                is_numa_node=device.is_numa_node(),
                compute_mode=mode,
                compute_capability=capability,
                pci_bus_id=bus,
                driver_version=driver_version,
            )
            for part in parts
        ]
    return sorted(gpus, key=lambda gpu: gpu.index)


def devices_by_uuid(nvml: Nvml) -> dict[str, Device]:
    """The handles of every GPU or MIG instance, for a caller that queries one often."""
    return {part.uuid: part for device in nvml.devices for part in device.mig_instances() or [device]}


def _describe(device: Device) -> GpuInfo:
    memory, (computing, drawing) = device.memory(), device.processes()
    return GpuInfo(
        device.uuid,
        device.index,
        device.name,
        has_uuid=device.has_uuid,
        utilization=device.utilization(),
        memory_total=memory.total if memory else None,
        memory_capacity=memory.used + memory.free if memory else None,
        memory_used=memory.used if memory else None,
        memory_by_pid=None if computing is None else drawing | computing,
        memory_for_display=sum(size or 0 for pid, size in drawing.items() if pid not in (computing or ())),
    )
