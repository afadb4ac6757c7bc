"""What the user is told at the start: which limits are enforced, and how."""

from __future__ import annotations

from collections.abc import Mapping

from tachograph.common.units import format_duration
from tachograph.gpus import pids, variables
from tachograph.gpus.grant import Grant

_FRAMEWORKS = {variables.TORCH: "PyTorch", variables.JAX: "JAX"}
_PROVISOS = {
    variables.TORCH: "PyTorch 2.10+ (unless the job sets its allocator's variables itself)",
    variables.JAX: "JAX",
}


def notice(grant: Grant, added: Mapping[str, str], grace: float) -> str:
    """The text that describes a grant. `added` are the variables that the job was given."""
    uuids_by_label: dict[str, list[str]] = {}
    for portion in grant.gpus:
        uuids_by_label.setdefault(portion.label, []).append(portion.uuid)
    held = "; ".join(f"{label} of {', '.join(uuids)}" for label, uuids in uuids_by_label.items())
    if not grant.parts:
        return f"the job has {held}, with no limits{', through MPS' if grant.mps_pipe else ''}."
    lines = [
        f"the job has {held}.",
        f"  Memory   {_memory(grant, added, grace)}",
        f"  Compute  {_compute(grant)}",
    ]
    if grant.mps_pipe:
        lines.append(
            "  MPS      Its limits hold only if the job joins it, which is checked once it uses the GPU."
        )
    if grant.avoid_mps:
        lines.append("  MPS      Not used: the daemon in reach serves another user, or other GPUs.")
    return "\n".join(lines)


def _memory(grant: Grant, added: Mapping[str, str], grace: float) -> str:
    capped_by = ["MPS"] if grant.mps_pipe else []
    capped_by += [text for key, text in _PROVISOS.items() if key in added]
    left_alone = [name for key, name in _FRAMEWORKS.items() if key not in added]
    proviso = "" if pids.are_the_hosts() else ", if the driver's pids can be matched in this container"
    sentences = [f"The job is stopped if it stays over for {format_duration(grace)}{proviso}."]
    if capped_by:
        sentences.append(f"Each process is capped by {_listed(capped_by)}.")
    if left_alone:
        sentences.append(f"The settings of {_listed(left_alone)} are left as they were given.")
    if not grant.mps_pipe:
        sentences.append(
            "Nothing else is capped: give TensorFlow $TACHO_GPU_MIB, and vLLM $TACHO_GPU_FRACTION."
        )
    return " ".join(sentences)


def _compute(grant: Grant) -> str:
    if not any(part.compute for part in grant.parts):
        return "Not limited: the GPU's jobs share it."
    return "Each process is capped by MPS." if grant.mps_pipe else "Booked, but not enforced without MPS."


def _listed(names: list[str]) -> str:
    return " and ".join(filter(None, (", ".join(names[:-1]), names[-1])))
