"""The rows of a verdict that tell who held a GPU's memory, and what to do about it."""

from __future__ import annotations

from collections import Counter

from tachograph.analysis.episodes.gpu_growth import GpuGrowth
from tachograph.analysis.gpu_failure import Card, GpuFailure
from tachograph.analysis.profile.model import Profile, key_of
from tachograph.analysis.tensors import holding_of
from tachograph.common.units import MIB, format_duration, format_rate, format_size
from tachograph.diagnosis import places, wording
from tachograph.diagnosis.blame_facts import callers, library_calls
from tachograph.diagnosis.known_stacks import gpu_leak_remedy
from tachograph.diagnosis.rules import Supporting
from tachograph.diagnosis.verdict import Facts
from tachograph.record.frames import frame_to_name

USE_LESS = "Use a smaller batch, mixed precision or activation checkpointing"
DEFRAGMENT = (
    "Run it with `--env PYTORCH_ALLOC_CONF=expandable_segments:True`, which lets the allocator join its "
    "pieces. Before PyTorch 2.10, the variable is PYTORCH_CUDA_ALLOC_CONF."
)

_MAX_HOLDERS = 5
_MIN_HOLDER_SHARE = 1 / 50  # of the tensors
_MIN_PART_BYTES = 16 * MIB  # less is the rounding of the error's figures
_MIN_ACTIVATIONS_SHARE = 1 / 3  # of the tensors, for a smaller batch to be worth trying
_SHRINK_THE_MODEL = (
    "A smaller batch will not help much. Keep the weights in bfloat16, use an optimizer with less state "
    "(8-bit Adam, Adafactor), train fewer of the weights (LoRA), or shard them over more GPUs (FSDP, ZeRO)."
)


def failure_facts(failure: GpuFailure) -> Facts:
    """What was asked for, why there was no room, and who held the rest."""
    asked = format_size(failure.asked)
    facts = {"asked": places.at_line(asked, frame_to_name(failure.stack))}
    if failure.reason == "growth" and failure.growth:
        facts |= growth_facts(failure.growth)
    elif why := _why(failure):
        facts["why"] = why
    if failure.reason == "larger_batch" and (line := failure.culprits[0]).frame != frame_to_name(
        failure.stack
    ):
        facts["line"] = places.at_line(f"{format_size(line.amount)} of that was allocated", line.frame)
    return facts | holder_facts(failure.profile) | {"card": _card(failure.profile, failure.card)}


def growth_facts(growth: GpuGrowth) -> Facts:
    line, *others = growth.lines
    if growth.passes:
        pace = f"{format_size(growth.amount)} in the last {growth.passes:,} passes, each of which left more"
    else:
        pace = f"{growth_rate(growth)}, steadily, since {format_duration(growth.start)} in"
    facts = {
        "growth": pace,
        "line": places.at_line(f"{format_size(line.amount)}, and growing, was allocated", line.frame),
    }
    if line.frame and (inside := library_calls(line)):
        facts["inside"] = Supporting(inside)
    if line.frame and (called_from := callers(line)):
        facts["callers"] = Supporting(called_from)
    if others:
        facts["also"] = "\n".join(
            f"{format_size(it.amount)} at {wording.place(it.frame)}" for it in others[:2]
        )
    return facts


def growth_rate(growth: GpuGrowth) -> str:
    return format_rate(growth.amount / growth.seconds, growth.seconds)


def growth_advice(growth: GpuGrowth) -> str:
    return f"Unless it is meant to pile up, this is a leak. {gpu_leak_remedy(growth.lines[0].stack)}"


def holder_facts(profile: Profile) -> Facts:
    """The largest holdings. One line may have several kinds, as `trainer.train()` does."""
    amounts: Counter[tuple[object, str | None]] = Counter()
    frames = {}
    for entry in profile.entries:
        frame = frame_to_name(entry.stack)
        frames[key_of(frame, None)] = frame
        amounts[key_of(frame, None), holding_of(entry.stack)] += entry.amount
    rows = [
        " of ".join(filter(None, (format_size(size), holding)))
        + f" from {wording.place(frames[key], is_brief=True)}"
        + (f":  {frame.source}" if (frame := frames[key]) and frame.source else "")
        for (key, holding), size in amounts.most_common(_MAX_HOLDERS)
        if size >= _MIN_HOLDER_SHARE * profile.total
    ]
    return {"held": "\n".join(rows)} if rows else {}


def advice(failure: GpuFailure) -> str | None:
    """None where it depends on what ran out: the card, a share or a cap."""
    if failure.reason == "growth" and failure.growth:
        return growth_advice(failure.growth)
    if failure.reason == "never_fitted" and not _is_mostly_activations(failure):
        return _SHRINK_THE_MODEL
    return {
        "fragmentation": DEFRAGMENT,
        "larger_batch": "Cap the size of a sample, or make batches by tokens and not by count. Run the "
        "largest batch first, so that a run which cannot fit it fails at once.",
        "new_work": "Give that part a smaller batch of its own. If it only evaluates, run it under "
        "`torch.no_grad()`.",
        "outside": "`nvidia-smi` shows which processes hold it. A DataLoader worker or a rank that touches "
        "this GPU makes a context on it, and JAX and TensorFlow take most of a card when they start.",
    }.get(failure.reason)


def fragmentation(failure: GpuFailure) -> str:
    return (
        f"The allocator had {format_size(failure.amount)} that no tensor used, but in pieces, none of which "
        f"could take {format_size(failure.asked)}."
    )


def _why(failure: GpuFailure) -> str | None:
    amount = format_size(failure.amount)
    if failure.reason == "larger_batch":
        usual = f" This one had held at most {format_size(failure.usual)}." if failure.usual else ""
        return f"One step was larger: its lines wanted {amount} more than in any step before.{usual}"
    holding = holding_of(failure.stack)
    return {
        "fragmentation": fragmentation(failure),
        "outside": f"{amount} of the GPU was held outside this process's allocator.",
        "never_fitted": "It never fitted: it ran out before it had repeated a step"
        + (f", while it allocated {holding}." if holding else "."),
        "new_work": "Earlier steps had fitted. It ran out in code that had not run before, or hardly.",
    }.get(failure.reason)


def _is_mostly_activations(failure: GpuFailure) -> bool:
    """Whether enough of what was wanted depends on the batch. What the stack does not explain may."""
    amounts = [(failure.stack, failure.asked), *((it.stack, it.amount) for it in failure.profile.entries)]
    of_the_batch = sum(size for stack, size in amounts if holding_of(stack) in ("activations", None))
    return of_the_batch >= _MIN_ACTIVATIONS_SHARE * sum(size for _, size in amounts)


def _card(profile: Profile, card: Card) -> str:
    account = profile.account
    parts = [
        (account.retained, "reserved by the allocator and unused"),
        (card.outside, "held outside the allocator, as by CUDA's context"),
        (card.siblings, "reserved by the job's other processes"),
        (card.others, "held by other processes"),
        (card.undivided, "held outside the allocator, by this process or others"),
    ]
    told = [f"{format_size(account.counted - account.retained)} was in tensors"]
    told += [f"{format_size(size)} {what}" for size, what in parts if size and size >= _MIN_PART_BYTES]
    told += [] if card.free is None else [f"{format_size(card.free)} free"]
    return (f"Of {format_size(card.total)}, " if card.total else "") + ", ".join(told) + "."
