"""What to ask Slurm for. It grants memory by the node, while each task has a recorder of its own."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import astuple, replace

from tachograph.analysis import slurm
from tachograph.analysis.kills import job_kills
from tachograph.analysis.node import NodeModel
from tachograph.analysis.run import RunModel
from tachograph.analysis.series import highest
from tachograph.common.units import size_flag
from tachograph.diagnosis.verdict import Suggested


class Requests:
    """Gathers each recorder's suggestion, and gives the one request that would do for every node."""

    def __init__(self) -> None:
        self._each: list[Suggested] = []
        self._memory_by_node: dict[object, int] = defaultdict(int)
        self._is_memory_unknown = False

    def add(self, node: NodeModel, suggested: Suggested) -> None:
        if slurm.started_srun(node):  # the work was done out of sight
            self._is_memory_unknown = True
            return
        place, was_killed = node.recording.slurm, bool(job_kills(node))
        # What sufficed for the others says nothing of one that was killed as it grew.
        self._is_memory_unknown |= was_killed and suggested.memory is None
        # After a kill, the suggestion already comes from the limit that the node's tasks share.
        if (
            place
            and place.step is not None
            and suggested.memory
            and not was_killed
            and _slurm_sets_limits(node)
        ):
            key = node.name, place.job, place.restarts, place.step
            self._memory_by_node[key] += suggested.memory
            suggested = replace(suggested, memory=self._memory_by_node[key])
        self._each.append(suggested)

    def for_every_node(self) -> Suggested:
        most = Suggested(*map(highest, zip(*map(astuple, self._each))))
        return replace(most, memory=None) if self._is_memory_unknown else most


def are_wanted(run: RunModel) -> bool:
    """Whether suggestions belong in Slurm's flags."""
    return any(map(_slurm_sets_limits, run.nodes))


def slurm_flags(wanted: Suggested) -> tuple[str | None, str | None]:
    """The flags for memory and for CPUs. Slurm's M and G are MiB and GiB."""
    return (
        f"--mem={size_flag(wanted.memory).removesuffix('i')}" if wanted.memory else None,
        f"--cpus-per-task={math.ceil(wanted.cpus)}" if wanted.cpus else None,
    )


def _slurm_sets_limits(node: NodeModel) -> bool:
    return node.recording.slurm is not None and not any(node.metadata["limits_set"].values())
