"""The one gateway to NVML."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from importlib import import_module
from types import ModuleType
from typing import Any

from tachograph.gpus import xids
from tachograph.gpus.device import Device
from tachograph.record.events import NO_DEVICE, NO_DRIVER

_MAX_XIDS_PER_CALL = 16


class NoGpus(Exception):
    """There is no driver, or no device. Nothing is wrong."""


class Nvml:
    """The initialised library and its devices. Raises NoGpus, or OSError if the driver fails."""

    def __init__(self) -> None:
        try:
            library = ctypes.CDLL("libnvidia-ml.so.1")
        except OSError:
            raise NoGpus(NO_DRIVER) from None
        import pynvml  # only now: it costs memory that a machine without GPUs need not spend

        self._nvml = pynvml
        # Early R535 drivers list processes in longer entries than any current bindings expect.
        is_early_r535 = hasattr(library, "nvmlDeviceGetConfComputeMemSizeInfo") and not hasattr(
            library, "nvmlDeviceGetRunningProcessDetailList"
        )
        self._early_r535 = library if is_early_r535 else None
        self._events: Any = None
        self.released: set[int] = set()
        self._open()
        if not self.devices and not self.unreachable:
            raise NoGpus(NO_DEVICE)

    def _open(self) -> None:
        nvml = self._nvml
        self.devices: list[Device] = []
        self.unreachable: list[int] = []
        try:
            nvml.nvmlInit()
            count = nvml.nvmlDeviceGetCount()
        except nvml.NVMLError as error:
            if error.value == nvml.NVML_ERROR_DRIVER_NOT_LOADED:
                raise NoGpus("the NVIDIA driver is not loaded") from None
            raise OSError(f"NVML: {error}") from None
        for index in sorted(set(range(count)) - self.released):
            try:
                self.devices.append(
                    Device(nvml, nvml.nvmlDeviceGetHandleByIndex(index), index, self._early_r535)
                )
            except nvml.NVMLError as error:
                if error.value != nvml.NVML_ERROR_NO_PERMISSION:  # else this cgroup may not open it
                    self.unreachable.append(index)

    def reopen(self, without: Collection[int] = ()) -> None:
        """Closes every GPU, and opens all but those indexes anew. NVML cannot close only one."""
        events, self._events, self.released = self._events, None, set(without)
        with suppress(self._nvml.NVMLError):
            if events is not None:
                self._nvml.nvmlEventSetFree(events)
        with suppress(self._nvml.NVMLError):
            self._nvml.nvmlShutdown()
        self._open()
        if events is not None:
            self.listen_for_xids()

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
        """Each with its GPU, or with the MIG instance that it is confined to."""
        with suppress(self._nvml.NVMLError):  # a time-out is the usual end
            for _ in range(_MAX_XIDS_PER_CALL if self._events is not None else 0):
                event = self._nvml.nvmlEventSetWait_v2(self._events, 0)
                for device in self.devices:
                    is_its_own = _address(device.handle) == _address(event.device)
                    is_all_clear = (
                        event.eventData == xids.RECOVERY_CHANGED and device.needs_recovery() is False
                    )
                    if is_its_own and not is_all_clear:
                        hit = [it for it in device.instances or () if it.instance_id == event.gpuInstanceId]
                        yield from ((source, event.eventData) for source in hit or [device])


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


def _address(handle: Any) -> int | None:
    return ctypes.cast(handle, ctypes.c_void_p).value
