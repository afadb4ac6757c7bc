"""Each rank's time in a few broad kinds, for views that compare ranks."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal, get_args

from tachograph.analysis.time.activity import Activity
from tachograph.analysis.time.mains import Doing, Main
from tachograph.record.stacks import RAN

Phase = Literal["computing", "gpu", "data", "peers", "other"]
PHASES: tuple[Phase, ...] = get_args(Phase)


def shares_by_phase(main: Main, seconds: Mapping[Doing, float]) -> dict[Phase, float]:
    shares, total = dict.fromkeys(PHASES, 0.0), sum(seconds.values())
    for doing, amount in seconds.items():
        shares[_phase(main, doing)] += amount / total if total else 0
    return shares


def _phase(main: Main, doing: Doing) -> Phase:
    if main.waits_for_gpu(doing.activity):  # which with NCCL is also where it waits for its peers
        return "gpu"
    if main.waits_for_peers(*doing):
        return "peers"
    if doing.activity is Activity.DATA:
        return "data"
    return "computing" if doing.state == RAN and doing.activity is not Activity.STARTING else "other"
