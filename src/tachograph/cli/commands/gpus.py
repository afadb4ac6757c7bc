"""`tacho gpus`."""

from __future__ import annotations

import json
import sys
import time
from argparse import ArgumentParser, Namespace
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from tachograph.cli.arguments import add_json
from tachograph.cli.terminal import print_table, printable
from tachograph.common.errors import TachoError
from tachograph.common.units import format_duration, format_size
from tachograph.gpus.allocator import IDLE_BYTES
from tachograph.gpus.grant import Request
from tachograph.targets.start import gpus_of, members_of

_Json = dict[str, Any]

_MAX_PARALLEL_TARGETS = 16
_SHORT_UUID_CHARACTERS = 12  # enough to tell one GPU's MIG instances apart
_GPU_HEADINGS = ("GPU", "UUID", "MODEL", "CC", "HEALTH", "BUSY", "MEMORY", "USED", "LEFT", "COMPUTE LEFT")
_SHARE_HEADINGS = ("GPU", "USER", "RUN", "SINCE", "MEMORY", "USED", "COMPUTE", "")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--target", action="append", metavar="T", help="whose GPUs (default: local); may be repeated"
    )
    add_json(parser)


def execute(arguments: Namespace) -> None:
    given = list(dict.fromkeys(arguments.target or ["local"]))
    targets: list[str] = []
    rows, unreachable = [], []
    for target in given:
        try:
            targets += [member for member in members_of(target) if member not in targets]
        except (TachoError, OSError) as error:
            unreachable.append(f"cannot list the GPUs of {target}: {error}")
    with ThreadPoolExecutor(_MAX_PARALLEL_TARGETS) as pool:
        answers = [pool.submit(gpus_of, target) for target in targets]
    are_several = len(given) > 1 or len(targets) > 1
    for target, answer in zip(targets, answers):
        try:
            rows += [{"target": target} | row if are_several else row for row in answer.result()]
        except (TachoError, OSError) as error:
            unreachable.append(f"cannot list the GPUs of {target}: {error}")
    if any(answer.exception() is None for answer in answers):
        if arguments.json:
            print(json.dumps(rows, indent=2), flush=True)
        else:
            _print(rows)
    if unreachable:
        raise TachoError("\ntacho: ".join(unreachable))


def _print(gpus: list[_Json]) -> None:
    """Prints the GPUs, their shares and their faults. A cluster tells less, so most fields may be absent."""
    if not gpus:
        print("tacho: found no NVIDIA GPU. See `tacho doctor`.", file=sys.stderr)
        return
    places = [key for key in ("target", "node") if any(key in gpu for gpu in gpus)]
    headings = tuple(map(str.upper, places))
    cards, shares, faults = [], [], []
    for position, gpu in enumerate(gpus):
        number = name = str(gpu.get("index", position))
        if gpu.get("properties", {}).get("mig_parent"):
            name += f" {gpu['uuid'][:_SHORT_UUID_CHARACTERS]}"
        place = tuple(gpu.get(key) or "-" for key in places)
        cards.append((*place, number, *_gpu_cells(gpu)))
        shares += [(*place, name, *cells) for cells in _share_cells(gpu)]
        if gpu.get("fault"):
            faults.append(printable(f"{gpu['uuid']} gets no new shares: {gpu['fault']}."))
    print_table([headings + _GPU_HEADINGS, *cards])
    if shares:
        print()
        print_table([headings + _SHARE_HEADINGS, *shares])
    if faults:
        print("", *faults, sep="\n")
    sys.stdout.flush()  # before any error about another target


def _gpu_cells(gpu: _Json) -> tuple[str, ...]:
    return (
        gpu["uuid"],
        gpu["name"] or "?",
        gpu.get("properties", {}).get("compute_capability") or "?",
        "ok" if gpu["healthy"] else "FAULTY",
        "?" if gpu.get("utilization") is None else f"{gpu['utilization']}%",
        _size(gpu.get("memory_capacity", gpu["memory_total"])),
        _size(gpu.get("memory_used")),
        _size(gpu["memory_allocatable"]),
        f"{gpu['compute_allocatable']}%",
    )


def _share_cells(gpu: _Json) -> list[tuple[str, ...]]:
    cells: list[tuple[str, ...]] = [
        (
            *_holder_cells(share),
            "all" if share.get("whole") else _size(share.get("memory")),
            _size(share.get("memory_used")),
            f"{share['compute']}%" if share.get("compute") else "-",
            "MPS" if share.get("mps") else "",
        )
        for share in gpu["shares"]
    ]
    outside = gpu.get("memory_outside")
    for process in gpu.get("outside", ()):
        name = " ".join(filter(None, (process["name"], f"(pid {process['pid']})")))
        cells.append(
            (process["user"] or "?", name, "-", "-", _size(process["memory_used"]), "-", "outside tacho")
        )
        outside = outside and outside - (process["memory_used"] or 0)
    if outside is not None and outside > IDLE_BYTES:
        is_known = all(share.get("memory_used") is not None for share in gpu["shares"])
        whose = "outside tacho" if is_known else "not matched to a share"
        cells.append(("-", "-", "-", "-", _size(outside), "-", whose))
    for waiter in gpu.get("waiting", ()):
        request = Request(waiter["gpus"], waiter["memory"], waiter["compute"]).label
        cells.append((*_holder_cells(waiter), "-", "-", "-", f"waiting for {request}"))
    return cells


def _holder_cells(holder: _Json) -> tuple[str, str, str]:
    since = holder.get("since")
    age = f"{format_duration(max(0, time.time() - since))} ago" if since else "?"
    return holder.get("user") or "?", holder.get("name") or "?", age


def _size(size: int | None) -> str:
    return "?" if size is None else format_size(size)
