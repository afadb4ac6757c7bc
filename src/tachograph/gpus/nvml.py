"""The one gateway to NVML. What a device cannot tell is None."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple

LOST = "the driver can no longer reach it"
# Every other Xid is taken for an application's own error.
HARDWARE_XIDS = {
    48: "a double-bit ECC error",
    64: "a failure to remap bad memory",
    74: "an NVLink error",
    79: "the GPU fell off the bus",
    94: "a contained ECC error",
    95: "an uncontained ECC error",
    119: "a time-out in the GPU's firmware",
    120: "an error in the GPU's firmware",
    140: "an unrecovered ECC error",
}

_COMPUTE_MODES = {0: "default", 1: "exclusive", 2: "prohibited", 3: "exclusive"}
_MAX_XIDS_PER_CALL = 16


class NoGpus(Exception):
    """There is no driver, or no device. Nothing is wrong."""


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


class Device:
    """One GPU or MIG instance."""

    def __init__(self, bindings: Any, handle: Any, index: int) -> None:
        self._nvml = bindings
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

    @cached_property
    def _limits(self) -> tuple[int | None, int | None]:
        return self._query("GetEnforcedPowerLimit"), self._query("GetMaxClockInfo", self._nvml.NVML_CLOCK_SM)

    def memory(self) -> DeviceMemory | None:
        memory = self._query("GetMemoryInfo", self._nvml.nvmlMemory_v2) or self._query("GetMemoryInfo")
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
        plain, through_mps, drawing = (
            self._query(f"Get{kind}RunningProcesses") for kind in ("Compute", "MPSCompute", "Graphics")
        )
        return None if plain is None else _by_pid(plain) | _by_pid(through_mps), _by_pid(drawing)

    def fault(self) -> str | None:
        """A hardware fault that lasts until the GPU is reset."""
        nvml = self._nvml
        errors = self._query(
            "GetTotalEccErrors", nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, nvml.NVML_VOLATILE_ECC
        )
        _, _, is_pending, has_failed = self._query("GetRemappedRows") or (0, 0, 0, 0)
        if has_failed:
            return "it failed to remap bad memory"
        if errors:
            return "it has had uncorrectable ECC errors since its last reset"
        if is_pending or self._query("GetRetiredPagesPendingStatus"):
            return "it needs a reset to retire bad memory"
        if self._needs_reset:
            return "the driver says that it needs a reset"
        return LOST if self.is_lost or not self.has_uuid else None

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
        return [Device(self._nvml, handle, self.index) for handle in handles if handle]

    def mig_ids(self) -> str:
        return f"{self._query('GetGpuInstanceId')}/{self._query('GetComputeInstanceId')}"

    def _query(self, function: str, *arguments: Any) -> Any:
        nvml = self._nvml
        if (function, arguments) in self._unsupported:
            return None
        try:
            return getattr(nvml, f"nvmlDevice{function}")(self.handle, *arguments)
        except nvml.NVMLError as error:
            if error.value in (nvml.NVML_ERROR_NOT_SUPPORTED, nvml.NVML_ERROR_FUNCTION_NOT_FOUND):
                self._unsupported.add((function, arguments))
            self.is_lost |= error.value == nvml.NVML_ERROR_GPU_IS_LOST
            self._needs_reset |= error.value == nvml.NVML_ERROR_RESET_REQUIRED
            return None


class Nvml:
    """The initialised library and its devices. Raises NoGpus, or OSError if the driver fails."""

    def __init__(self) -> None:
        try:
            ctypes.CDLL("libnvidia-ml.so.1")
        except OSError:
            raise NoGpus("no NVIDIA driver") from None
        import pynvml  # only now: it costs memory that a machine without GPUs need not spend

        self._nvml = pynvml
        try:
            pynvml.nvmlInit()
            count = pynvml.nvmlDeviceGetCount()
        except pynvml.NVMLError as error:
            if error.value == pynvml.NVML_ERROR_DRIVER_NOT_LOADED:
                raise NoGpus("the NVIDIA driver is not loaded") from None
            raise OSError(f"NVML: {error}") from None
        self.devices: list[Device] = []
        self.unreachable: list[int] = []
        for index in range(count):
            try:
                self.devices.append(Device(pynvml, pynvml.nvmlDeviceGetHandleByIndex(index), index))
            except pynvml.NVMLError as error:
                if error.value != pynvml.NVML_ERROR_NO_PERMISSION:  # else this cgroup may not open it
                    self.unreachable.append(index)
        if not self.devices and not self.unreachable:
            raise NoGpus("the driver lists no GPU")
        self._events: Any = None

    def driver_version(self) -> str | None:
        with suppress(self._nvml.NVMLError):
            return str(self._nvml.nvmlSystemGetDriverVersion())
        return None

    def listen_for_xids(self) -> bool:
        """Registers for Xids, and returns whether any device will report them. Earlier ones are lost."""
        nvml = self._nvml
        with suppress(nvml.NVMLError):
            events = nvml.nvmlEventSetCreate()
            for device in self.devices:
                with suppress(nvml.NVMLError):
                    nvml.nvmlDeviceRegisterEvents(device.handle, nvml.nvmlEventTypeXidCriticalError, events)
                    self._events = events
        return self._events is not None

    def new_xids(self) -> Iterator[tuple[Device, int]]:
        with suppress(self._nvml.NVMLError):  # a time-out is the usual end
            for _ in range(_MAX_XIDS_PER_CALL if self._events is not None else 0):
                event = self._nvml.nvmlEventSetWait_v2(self._events, 0)
                for device in self.devices:
                    if _address(device.handle) == _address(event.device):
                        yield device, event.eventData


def placeholder_uuid(index: int) -> str:
    """What stands for the UUID of a GPU that cannot tell its own."""
    return f"index-{index}"


def import_bindings_quickly() -> None:
    """Imports pynvml without `ctypes.util`, which takes half the time and is never used.

    Only for a process with one thread, on which a job is waiting.
    """
    if "ctypes.util" not in sys.modules:
        deferred = sys.modules["ctypes.util"] = ModuleType("ctypes.util")
        vars(deferred)["find_library"] = lambda name: import_module("ctypes.util").find_library(name)
        try:
            with suppress(ImportError):  # `Nvml` will raise it again
                import_module("pynvml")
        finally:
            del sys.modules["ctypes.util"]


def _by_pid(processes: Any) -> dict[int, int | None]:
    return {process.pid: process.usedGpuMemory for process in processes or ()}


def _address(handle: Any) -> int | None:
    return ctypes.cast(handle, ctypes.c_void_p).value
