"""A fake NVIDIA driver, under the real nvidia-ml-py bindings."""

import subprocess
from pathlib import Path

from tests import needs

EVERY = -1
HANG = -1
NOT_SUPPORTED, NO_PERMISSION, DRIVER_NOT_LOADED, FUNCTION_NOT_FOUND, GPU_IS_LOST = 3, 4, 9, 13, 15
VERSION_MISMATCH = 18
SIZE_UNKNOWN = 2**64 - 1


def build(folder):
    source = Path(__file__).with_suffix(".c")
    flags = ["-shared", "-fPIC", "-O1", "-w", "-Wl,-soname,libnvidia-ml.so.1"]
    subprocess.run([needs.program("gcc"), *flags, source, "-o", folder / "libnvidia-ml.so.1"], check=True)
    return folder


def uuid(index):
    return f"GPU-{index:08x}-0000-0000-0000-000000000000"


class Driver:
    def __init__(self, library, state):
        self._state = state
        self.env = {"LD_LIBRARY_PATH": str(library), "FAKE_NVML": str(state)}
        state.touch()

    def set(self, gpu=EVERY, **settings):
        """A pair is a pid and its bytes, or a least value and a random spread."""
        with self._state.open("a") as state:
            for key, setting in settings.items():
                first, second = setting if isinstance(setting, tuple) else (setting, 0)
                state.write(f"{gpu} {key} {first} {second}\n")
