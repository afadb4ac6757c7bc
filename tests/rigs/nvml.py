"""A fake NVIDIA driver, under the real nvidia-ml-py bindings."""

import subprocess
from pathlib import Path

from tests.helpers import needs

EVERY = -1
HANG = -1
NOT_SUPPORTED, NO_PERMISSION, DRIVER_NOT_LOADED, FUNCTION_NOT_FOUND, GPU_IS_LOST = 3, 4, 9, 13, 15
VERSION_MISMATCH = 18
SIZE_UNKNOWN = 2**64 - 1
_CLIENTS_BYTES = 64 * 160 * 8  # of `clients` in driver.h


def build(folder, *defines):
    source = Path(__file__).with_suffix(".c")
    flags = [
        "-shared",
        "-fPIC",
        "-O1",
        "-w",
        *(f"-D{name}" for name in defines),
        "-Wl,-soname,libnvidia-ml.so.1",
    ]
    subprocess.run([needs.program("gcc"), *flags, source, "-o", folder / "libnvidia-ml.so.1"], check=True)
    return folder


def uuid(index):
    return f"{'GPU' if index < mig(0, 0) else 'MIG'}-{index:08x}-0000-0000-0000-000000000001"


def mig(gpu, slot):
    """The index by which `uuid` and `Driver.set` know an instance of a GPU that was given `mig=N`."""
    return 16 + 8 * gpu + slot


class Driver:
    def __init__(self, library, state):
        self._state = state
        self.shares = state.with_name(f"{state.name}-shares")
        self.shares.mkdir(exist_ok=True)
        self.shares.chmod(0o1777)
        self.env = {
            "LD_LIBRARY_PATH": str(library),
            "FAKE_NVML": str(state),
            "TACHO_GPU_STATE": str(self.shares),
        }
        state.touch()
        with state.with_name(f"{state.name}-clients").open("ab") as clients:
            clients.truncate(_CLIENTS_BYTES)

    def set(self, gpu=EVERY, **settings):
        """A pair is a pid and its bytes, or a least value and a random spread."""
        with self._state.open("a") as state:
            for key, setting in settings.items():
                first, second = setting if isinstance(setting, tuple) else (setting, 0)
                state.write(f"{gpu} {key} {first} {second}\n")

    def device_file(self, gpu):
        """Makes the file that the library will keep open while it has that GPU open."""
        path = self._state.with_name(f"{self._state.name}-device{gpu}")
        path.touch()
        return path
