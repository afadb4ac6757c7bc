"""Prints what NVML answers to every call that tacho makes, and how long each takes, as JSON.

Run it on a real GPU and on tests/rigs/nvml.c, and compare the two.
"""

import ctypes
import json
import os
import time

import pynvml

from tachograph.gpus import inventory
from tachograph.gpus.nvml import Nvml

answers = {}


def plain(value):
    if isinstance(value, (ctypes.Structure, ctypes.Union)):
        return {field[0]: plain(getattr(value, field[0])) for field in value._fields_}
    if isinstance(value, (list, tuple, ctypes.Array)):
        return list(map(plain, value))
    if isinstance(value, pynvml.nvmlFriendlyObject):
        return plain(vars(value))
    return value if isinstance(value, (int, float, str, dict, type(None))) else type(value).__name__


def recorded(name, function):
    def call(*arguments):
        began = time.perf_counter()
        try:
            result = function(*arguments)
            answer = plain(result)
            return result
        except pynvml.NVMLError as error:
            answer = f"error {error.value}"
            raise
        finally:
            micros = round(1e6 * (time.perf_counter() - began))
            answers.setdefault(f"{name}{plain(arguments[1:])}", []).append({"answer": answer, "us": micros})

    return call


def main():
    for name in dir(pynvml):
        if name.startswith(("nvmlDevice", "nvmlSystem", "nvmlEvent")) and callable(getattr(pynvml, name)):
            setattr(pynvml, name, recorded(name, getattr(pynvml, name)))
    import torch

    held = torch.ones(1 << 28, device="cuda")  # so that the lists of processes have an entry
    nvml = Nvml()
    nvml.listen_for_xids()
    for _ in range(2):  # a first call may be slow
        list(nvml.new_xids())
        inventory.read(nvml)
        for device in inventory.devices_by_uuid(nvml).values():
            device.read()
    cuda = {"pid": os.getpid(), "held": held.nbytes, "uuid": str(torch.cuda.get_device_properties(0).uuid)}
    print(json.dumps({"cuda": cuda, "nvml": answers}, indent=1, default=str))


if __name__ == "__main__":
    main()
