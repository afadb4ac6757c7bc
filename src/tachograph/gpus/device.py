"""One GPU or MIG instance, as NVML tells of it. What it cannot tell is None."""

from __future__ import annotations

import ctypes
from functools import cached_property
from typing import Any, NamedTuple

LOST = "the driver can no longer reach it"

_COMPUTE_MODES = {0: "default", 1: "exclusive", 2: "prohibited", 3: "exclusive"}
_RECOVERY_ACTION_FIELD = 230  # from driver R565 on
_RECOVER_IMEX_DOMAIN = 5  # the one action that is not about the GPU itself
_FIRST_TO_CONTAIN_ERRORS = 8  # the major compute capability from which bad memory spares other work
_MAX_PROCESSES = 1024
_SIZE_UNKNOWN = 2**64 - 1


class DeviceReading(NamedTuple):
    """One sample of a GPU's telemetry."""

    utilization: int | None
    memory_utilization: int | None
    memory_used: int | None
    memory_total: int | None
    power_mw: int | None
    power_limit_mw: int | None
    temperature: int | None
    sm_clock_mhz: int | None
    sm_clock_max_mhz: int | None
    clock_reasons: int | None


class DeviceMemory(NamedTuple):
    """A GPU's memory, in bytes."""

    total: int
    used: int  # as nvidia-smi has it
    free: int


class _LongProcessEntry(ctypes.Structure):
    _fields_ = (
        ("pid", ctypes.c_uint),
        ("usedGpuMemory", ctypes.c_ulonglong),
        ("rest", ctypes.c_ulonglong * 2),
    )


class Device:
    """One GPU or MIG instance."""

    def __init__(self, bindings: Any, handle: Any, index: int, early_r535: ctypes.CDLL | None) -> None:
        self._nvml, self._early_r535 = bindings, early_r535
        self.handle = handle
        self.index = index  # a MIG instance has its GPU's
        self.is_lost = False
        self._needs_reset = False
        self._unsupported: set[tuple[str, tuple[Any, ...]]] = set()
        uuid = self._query("GetUUID")
        self.has_uuid = bool(uuid)
        self.uuid: str = uuid or placeholder_uuid(index)
        self.name: str | None = self._query("GetName")

    def read(self) -> DeviceReading:
        rates, memory = self._query("GetUtilizationRates"), self.memory()
        reasons = self._query("GetCurrentClocksEventReasons")
        power_limit, sm_clock_max = self._limits
        return DeviceReading(
            utilization=rates and rates.gpu,
            memory_utilization=rates and rates.memory,
            memory_used=memory.used if memory else None,
            memory_total=memory.total if memory else None,
            power_mw=self._query("GetPowerUsage"),
            power_limit_mw=power_limit,
            temperature=self._query("GetTemperature", self._nvml.NVML_TEMPERATURE_GPU),
            sm_clock_mhz=self._query("GetClockInfo", self._nvml.NVML_CLOCK_SM),
            sm_clock_max_mhz=sm_clock_max,
            clock_reasons=self._query("GetCurrentClocksThrottleReasons") if reasons is None else reasons,
        )

    def utilization(self) -> int | None:
        rates = self._query("GetUtilizationRates")
        return int(rates.gpu) if rates else None

    @cached_property
    def _limits(self) -> tuple[int | None, int | None]:
        return self._query("GetEnforcedPowerLimit"), self._query("GetMaxClockInfo", self._nvml.NVML_CLOCK_SM)

    def memory(self) -> DeviceMemory | None:
        version = getattr(self._nvml, "nvmlMemory_v2", None)
        memory = (version and self._query("GetMemoryInfo", version)) or self._query("GetMemoryInfo")
        if memory is None or not memory.total:  # unified memory reports a total of 0
            return None
        # NVML's own `used` may include what the driver reserves.
        return DeviceMemory(
            memory.total, memory.total - memory.free - getattr(memory, "reserved", 0), memory.free
        )

    def memory_by_pid(self) -> dict[int, int | None] | None:
        """Each process's memory. The pids may be the host's, even when asked from a container."""
        computing, drawing = self.processes()
        return None if computing is None else drawing | computing

    def processes(self) -> tuple[dict[int, int | None] | None, dict[int, int | None]]:
        """The memory of those that compute, and of those that draw. One process may do both."""
        plain, through_mps, drawing = map(self._listed, ("Compute", "MPSCompute", "Graphics"))
        return None if plain is None else _by_pid(plain) | _by_pid(through_mps), _by_pid(drawing)

    def _listed(self, kind: str) -> Any:
        if self._early_r535 is None:
            return self._query(f"Get{kind}RunningProcesses")
        entries, count = (_LongProcessEntry * _MAX_PROCESSES)(), ctypes.c_uint(_MAX_PROCESSES)
        function = self._early_r535[f"nvmlDeviceGet{kind}RunningProcesses_v3"]
        return None if function(self.handle, ctypes.byref(count), entries) else entries[: count.value]

    def needs_recovery(self) -> bool | None:
        """The driver's own word on whether it must be drained or reset."""
        fields = self._query("GetFieldValues", (_RECOVERY_ACTION_FIELD,))
        if not fields or fields[0].nvmlReturn:
            return None
        return fields[0].value.uiVal not in (0, _RECOVER_IMEX_DOMAIN)

    def fault(self) -> str | None:
        """A hardware fault that lasts until the GPU is reset."""
        nvml = self._nvml
        if (self._query("GetRemappedRows") or [0])[-1]:
            return "it failed to remap bad memory"
        if self.needs_recovery() or self._needs_reset:
            return "the driver says that it needs a reset"
        if (self._query("GetCudaComputeCapability") or [0])[0] < _FIRST_TO_CONTAIN_ERRORS:
            if self._query(
                "GetTotalEccErrors", nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, nvml.NVML_VOLATILE_ECC
            ):
                return "it has had uncorrectable ECC errors since its last reset"
            if self._query("GetRetiredPagesPendingStatus"):
                return "it needs a reset to retire bad memory"
        return LOST if self.is_lost or not self.has_uuid else None

    def is_numa_node(self) -> bool:
        """Then, as on a GH200, Linux manages its memory and may keep cache there."""
        return self._query("GetNumaNodeId") is not None

    def compute_mode(self) -> str | None:
        return _COMPUTE_MODES.get(self._query("GetComputeMode"))

    def compute_capability(self) -> str | None:
        version = self._query("GetCudaComputeCapability")
        return f"{version[0]}.{version[1]}" if version else None

    def pci_bus_id(self) -> str | None:
        place = self._query("GetPciInfo")
        return place.busId if place else None

    def mig_instances(self) -> list[Device] | None:
        """The GPU's instances, or None unless MIG is on. With MIG on, CUDA can use only the instances."""
        if not (self._query("GetMigMode") or [0])[0]:
            return None
        slots = range(self._query("GetMaxMigDeviceCount") or 0)
        handles = (self._query("GetMigDeviceHandleByIndex", slot) for slot in slots)
        return [Device(self._nvml, handle, self.index, self._early_r535) for handle in handles if handle]

    @cached_property
    def instances(self) -> list[Device] | None:
        """The same, as they were when first asked for."""
        return self.mig_instances()

    @cached_property
    def instance_id(self) -> int | None:
        found: int | None = self._query("GetGpuInstanceId")
        return found

    def mig_ids(self) -> str:
        return f"{self.instance_id}/{self._query('GetComputeInstanceId')}"

    def _query(self, function: str, *arguments: Any) -> Any:
        nvml = self._nvml
        # The old `pynvml` package, which hides ours where both are installed, lacks the newer functions.
        if (function, arguments) in self._unsupported or not hasattr(nvml, f"nvmlDevice{function}"):
            return None
        try:
            return getattr(nvml, f"nvmlDevice{function}")(self.handle, *arguments)
        except nvml.NVMLError as error:
            if error.value in (nvml.NVML_ERROR_NOT_SUPPORTED, nvml.NVML_ERROR_FUNCTION_NOT_FOUND):
                self._unsupported.add((function, arguments))
            self.is_lost |= error.value == nvml.NVML_ERROR_GPU_IS_LOST
            self._needs_reset |= error.value == nvml.NVML_ERROR_RESET_REQUIRED
            return None


def placeholder_uuid(index: int) -> str:
    """What stands for the UUID of a GPU that cannot tell its own."""
    return f"index-{index}"


def _by_pid(processes: Any) -> dict[int, int | None]:
    return {it.pid: None if it.usedGpuMemory == _SIZE_UNKNOWN else it.usedGpuMemory for it in processes or ()}
