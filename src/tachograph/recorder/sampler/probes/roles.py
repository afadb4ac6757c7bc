"""What each process is for. Reading a command line can block, so this is a probe of its own."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from typing import NamedTuple

from tachograph.record.events import ProcessNamed
from tachograph.record.tables import Tables
from tachograph.recorder.sampler.probes.base import EventQueue, Probe
from tachograph.recorder.sampler.probes.member import Member
from tachograph.recorder.sampler.probes.processes import ProcessesProbe
from tachograph.system import procfs

_RANK_VARIABLES = (b"RANK", b"OMPI_COMM_WORLD_RANK", b"PMI_RANK")
_LOADER = "pt_data_worker"
_MAX_RANK_DIGITS = 7  # a longer number is something else
_FREE_RENAMES = 5
_RENAME_SECONDS = 10  # a Ray worker takes a new name for every task


class _Named(NamedTuple):
    """What a process was last described as, how often it has been, and when."""

    identity: tuple[str, bool, int | None]
    times: int
    at: float


class RolesProbe(Probe):
    """Records each process's name, role, script and rank, and again when it changes."""

    subject = "the processes' command lines"

    def __init__(self, processes: ProcessesProbe, events: EventQueue) -> None:
        self._processes = processes
        self._events = events
        self._named: dict[int, _Named] = {}

    def read(self) -> Tables:
        now, named = self._events.now(), {}
        for member in self._processes.members.values():
            identity = (member.stat.name, member.stat.is_plain_fork, _group_rank(member))
            last = self._named.get(member.key) or _Named(("", False, None), 0, now)
            if identity != last.identity and (last.times < _FREE_RENAMES or now - last.at > _RENAME_SECONDS):
                last = _Named(identity, last.times + 1, now)
                self._describe(member)
            named[member.key] = last
        self._named = named
        return {}

    def _describe(self, member: Member) -> None:
        arguments, environment = [""], [b""]
        with suppress(OSError):
            arguments = os.fsdecode(procfs.read(f"/proc/{member.pid}/cmdline")).split("\0")
            environment = procfs.read(f"/proc/{member.pid}/environ").split(b"\0")
        name = member.stat.name
        variables = dict(entry.partition(b"=")[::2] for entry in environment)
        role, rank = role_of(name, arguments, variables, _group_rank(member))
        self._events.add(
            ProcessNamed(id=member.key, name=name, role=role, script=script_of(arguments), rank=rank)
        )


def _group_rank(member: Member) -> int | None:
    """Its rank in torch.distributed, or for a DataLoader worker its parent's."""
    return member.parent.rank if member.stat.name == _LOADER and member.parent else member.rank


def role_of(
    name: str, arguments: list[str], environment: dict[bytes, bytes], group_rank: int | None = None
) -> tuple[str | None, int | None]:
    """What a process is for, and the rank that it is or loads data for. Other helpers only inherit one."""
    ranks = [environment.get(variable, b"") for variable in _RANK_VARIABLES]
    if environment.get(b"SLURM_STEP_NUM_TASKS", b"1") != b"1":
        ranks.append(environment.get(b"SLURM_PROCID", b""))
    rank = next((int(rank) for rank in ranks if rank.isdigit() and len(rank) <= _MAX_RANK_DIGITS), None)
    rank = rank if group_rank is None else group_rank
    command = " ".join(arguments)
    if name == _LOADER:
        return "DataLoader worker" if rank is None else f"DataLoader worker of rank {rank}", rank
    if title := re.match(r"ray::(\w+)", command):  # an actor's method changes with every call
        return "idle Ray worker" if title[1] == "IDLE" else f"Ray actor or task {title[1]}", group_rank
    helper = re.search(r"from multiprocessing\.(resource_tracker|forkserver|spawn) import", command)
    if helper and group_rank is None:
        return "multiprocessing " + (
            "resource tracker" if helper[1] == "resource_tracker" else "worker"
        ), None
    return None if rank is None else f"rank {rank}", rank


def script_of(arguments: list[str]) -> str | None:
    """The script or module alone. Other arguments may be secrets, and are not kept."""
    if not os.path.basename(arguments[0]).startswith("python"):
        return None
    words = iter(arguments[1:])
    for word in words:
        if word == "-":
            break
        if not word.startswith("-"):
            return os.path.basename(word) or None
        # Options may be joined to each other and to their value, as in `-uc CODE` and `-mtrain`.
        if option := re.fullmatch(r"-[a-zA-Z]*?([cmWX])(.*)", word, re.DOTALL):
            value = option[2] or next(words, "")
            if option[1] in "cm":
                return value if option[1] == "m" and value else None
    return None
