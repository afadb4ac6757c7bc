"""CUDA_VISIBLE_DEVICES: the GPUs that an inherited one allows, and the numbers to put in it."""

from __future__ import annotations

from collections.abc import Mapping

from tachograph.common.errors import TachoError
from tachograph.gpus.inventory import GpuInfo

VARIABLE = "CUDA_VISIBLE_DEVICES"
ORDER_VARIABLE, BUS_ORDER = "CUDA_DEVICE_ORDER", "PCI_BUS_ID"

_MAX_INDEX_DIGITS = 8


def visible(gpus: list[GpuInfo], env: Mapping[str, str]) -> list[GpuInfo]:
    """The GPUs that the variable names. As in CUDA, its list ends at the first word that names nothing."""
    if VARIABLE not in env:
        return gpus
    # CUDA numbers only the GPUs that it can open.
    indices = sorted({gpu.index for gpu in gpus if gpu.has_uuid})
    named: set[str] = set()
    has_numbers = False
    for word in map(str.strip, env[VARIABLE].split(",")):
        if word.isascii() and word.isdecimal() and len(word) <= _MAX_INDEX_DIGITS:
            matches = [gpu for gpu in gpus if [gpu.index] == indices[int(word) : int(word) + 1]]
            has_numbers |= bool(matches)
        else:
            matches = _by_uuid(gpus, word)
        if not matches:
            break
        named.update(gpu.uuid for gpu in matches)
    is_mixed = len({gpu.name.partition(" MIG")[0] for gpu in gpus if gpu.name}) > 1
    if has_numbers and is_mixed and len(named) < len(gpus) and env.get(ORDER_VARIABLE) != BUS_ORDER:
        raise TachoError(
            f"{VARIABLE}={env[VARIABLE]} is ambiguous: these GPUs are of several models, which CUDA numbers "
            "by speed. Use UUIDs, or set CUDA_DEVICE_ORDER=PCI_BUS_ID to mean the numbers of `tacho gpus`."
        )
    return [gpu for gpu in gpus if gpu.uuid in named]


def numbers_of(uuids: list[str], gpus: list[GpuInfo]) -> list[int] | None:
    """The numbers that CUDA gives these GPUs in bus order, or None unless they are sure to be NVML's too."""
    index_of = {gpu.uuid: gpu.index for gpu in gpus}
    numbers = [index_of[uuid] for uuid in uuids]
    buses = [gpu.pci_bus_id or "" for gpu in gpus if gpu.has_uuid]
    # CUDA may skip a faulty GPU or one in MIG mode, and the later numbers then shift.
    plain = {gpu.index for gpu in gpus if gpu.healthy and not gpu.mig_parent}
    is_sure = all(buses) and buses == sorted(buses) and plain.issuperset(range(max(numbers) + 1))
    return numbers if is_sure else None


def _by_uuid(gpus: list[GpuInfo], word: str) -> list[GpuInfo]:
    """The devices that a UUID's prefix names: one GPU with its MIG instances, or one instance."""
    if not word.startswith(("GPU-", "MIG-")):
        return []
    found = {
        (name, gpu.uuid)
        for gpu in gpus
        for name in (gpu.uuid, gpu.mig_parent)
        if (name and name.startswith(word))
        or (name == gpu.uuid and word == f"MIG-{gpu.mig_parent}/{gpu.mig_ids}")
    }
    is_unique = len({name for name, _ in found}) == 1
    return [gpu for gpu in gpus if is_unique and any(uuid == gpu.uuid for _, uuid in found)]
