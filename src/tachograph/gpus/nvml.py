"""The one gateway to NVML. What a device cannot tell is None."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple


class NoGpus(Exception):
    """There is no driver, or no device. Nothing is wrong."""


class Reading(NamedTuple):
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


class Device:
    def __init__(self, bindings: Any, handle: Any, index: int) -> None:
        self._nvml = bindings
        self.handle = handle
        self.index = index
        self.is_lost = False
        self._unsupported: set[tuple[str, tuple[Any, ...]]] = set()
        self.uuid: str = self._ask("GetUUID") or f"index-{index}"
        self.name: str | None = self._ask("GetName")
        self._power_limit = self._ask("GetEnforcedPowerLimit")
        self._sm_clock_max = self._ask("GetMaxClockInfo", bindings.NVML_CLOCK_SM)

    def read(self) -> Reading:
        rates = self._ask("GetUtilizationRates")
        memory = self._ask("GetMemoryInfo", self._nvml.nvmlMemory_v2) or self._ask("GetMemoryInfo")
        has_memory = memory is not None and memory.total > 0  # unified memory reports a total of 0
        reasons = self._ask("GetCurrentClocksEventReasons")
        return Reading(
            utilization=rates and rates.gpu,
            memory_utilization=rates and rates.memory,
            # As nvidia-smi has it. NVML's own `used` may include what the driver reserves.
            memory_used=memory.total - memory.free - getattr(memory, "reserved", 0) if has_memory else None,
            memory_total=memory.total if has_memory else None,
            power_mw=self._ask("GetPowerUsage"),
            power_limit_mw=self._power_limit,
            temperature=self._ask("GetTemperature", self._nvml.NVML_TEMPERATURE_GPU),
            sm_clock_mhz=self._ask("GetClockInfo", self._nvml.NVML_CLOCK_SM),
            sm_clock_max_mhz=self._sm_clock_max,
            clock_reasons=self._ask("GetCurrentClocksThrottleReasons") if reasons is None else reasons,
        )

    def memory_by_pid(self) -> dict[int, int | None] | None:
        """The pids may be the host's, even when asked from a container."""
        lists = [self._ask(f"Get{kind}RunningProcesses") for kind in ("Compute", "MPSCompute", "Graphics")]
        if lists[0] is None:
            return None
        return {process.pid: process.usedGpuMemory for found in lists for process in found or ()}

    def _ask(self, question: str, *arguments: Any) -> Any:
        nvml = self._nvml
        if (question, arguments) in self._unsupported:
            return None
        try:
            return getattr(nvml, f"nvmlDevice{question}")(self.handle, *arguments)
        except nvml.NVMLError as error:
            if error.value in (nvml.NVML_ERROR_NOT_SUPPORTED, nvml.NVML_ERROR_FUNCTION_NOT_FOUND):
                self._unsupported.add((question, arguments))
            self.is_lost |= error.value == nvml.NVML_ERROR_GPU_IS_LOST
            return None


class Nvml:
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
        for index in range(count):
            with suppress(pynvml.NVMLError):  # a device that this cgroup may not open
                self.devices.append(Device(pynvml, pynvml.nvmlDeviceGetHandleByIndex(index), index))
        if not self.devices:
            raise NoGpus("the driver lists no GPU")
        self._events: Any = None

    def listen_for_xids(self) -> bool:
        """Whether any device will report them. They have no history, so call this early."""
        nvml = self._nvml
        with suppress(nvml.NVMLError):
            events = nvml.nvmlEventSetCreate()
            for device in self.devices:
                with suppress(nvml.NVMLError):
                    nvml.nvmlDeviceRegisterEvents(device.handle, nvml.nvmlEventTypeXidCriticalError, events)
                    self._events = events
        return self._events is not None

    def new_xids(self, most: int = 16) -> Iterator[tuple[Device, int]]:
        with suppress(self._nvml.NVMLError):  # a time-out is the usual end
            for _ in range(most if self._events is not None else 0):
                event = self._nvml.nvmlEventSetWait_v2(self._events, 0)
                for device in self.devices:
                    if _address(device.handle) == _address(event.device):
                        yield device, event.eventData


def _address(handle: Any) -> int | None:
    return ctypes.cast(handle, ctypes.c_void_p).value
