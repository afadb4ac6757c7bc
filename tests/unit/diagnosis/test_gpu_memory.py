"""GPU memory in runs that are too long to make, and the edges of its rules."""

from collections import Counter

import pytest

from tachograph.analysis.tensors import holding_of
from tachograph.common.units import DAY, GIB, HOUR, MIB
from tachograph.record.frames import Frame
from tachograph.record.gpu_heap import GpuHeapWriter
from tachograph.record.tables import Gpu, GpuAllocator, GpuPool, GpuSite, Sample
from tachograph.recorder.sampler.forecast import GpuForecast
from tests.helpers.command import kinds
from tests.helpers.records import TOP_PID

TORCH = "/opt/site-packages/torch"
CALL = Frame(f"{TORCH}/nn/modules/module.py", 1, "_call_impl")
MOVE = Frame(f"{TORCH}/nn/modules/module.py", 2, "_apply")
STEP = Frame(f"{TORCH}/optim/adamw.py", 3, "step")
BACKWARD = Frame(f"{TORCH}/autograd/__init__.py", 4, "backward")
STACKS = {
    name: (inner, Frame("/app/train.py", line, name, own=True))
    for line, (name, inner) in enumerate({"build": MOVE, "train": CALL, "evaluate": CALL}.items(), 1)
}
ERROR = (
    "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 1.00 GiB. GPU 0 has a total capacity of "
    "80.00 GiB of which {free:.2f} GiB is free. Of the allocated memory {held:.2f} GiB is allocated by "
    "PyTorch"
)


def play(record, seconds, sizes_at, fails=False, told_of=None):
    """`sizes_at` gives the GiB that each function holds at a time. A step needs 5 GiB on top."""
    writer = GpuHeapWriter(record.folder)
    keys = {name: writer.add_site(1, stack) for name, stack in STACKS.items()}
    coarse = range(0, max(0, seconds - 900), max(1, seconds // 500))
    for time in [*coarse, *range(max(0, seconds - 900), seconds)]:
        sizes = {name: round(size * GIB) for name, size in sizes_at(time).items()}
        held = sum(sizes.values())
        record.sample(time, more={GpuAllocator: {0: GpuAllocator(held, held + 5 * GIB, held + 5 * GIB)}})
        pool = GpuPool(held, held, peak=held, pid=TOP_PID)
        if fails and time == seconds - 1:
            failure = {"allocated_at_failure": held, "reserved_at_failure": held, "level_passes": 99}
            pool = pool._replace(
                failures=1, failed_at_ms=1000 * time, asked=GIB, failed_site=keys["train"], **failure
            )
        writer.append(time, {1: pool}, {keys[name]: GpuSite(*[size] * 3) for name, size in sizes.items()})
    if fails:
        record.raises(seconds - 0.5, ERROR.format(free=79.5 - held / GIB, held=told_of or held / GIB))
    return record.ends(seconds, int(fails))


def blamed(verdict):
    return [line.function for line in verdict.gpu_culprits]


@pytest.mark.parametrize("seconds", [60, HOUR, 3 * DAY])
@pytest.mark.parametrize("fails", [True, False])
def test_a_leak_is_found_at_any_length(record, seconds, fails):
    verdict = play(record, seconds, lambda time: {"build": 40, "train": 39 * time / seconds}, fails)
    assert "gpu_memory_growth" in kinds(verdict) and blamed(verdict) == ["train"]


def test_a_leak_in_the_last_minute_of_three_days_is_found(record):
    def sizes(time):
        return {"build": 30, "train": 20, "evaluate": 29 * max(0, time - 3 * DAY + 60) / 60}

    verdict = play(record, 3 * DAY, sizes, fails=True)
    assert "gpu_memory_growth" in kinds(verdict) and blamed(verdict) == ["evaluate"]


@pytest.mark.parametrize(
    "sizes",
    [
        lambda time: {"build": 70 * time / HOUR},
        lambda time: {"build": 40, "train": 30 * (time % 600) / 600},
        lambda time: {"build": 40, "train": 30 * min(1, time / 300)},
    ],
    ids=["loading", "emptied each epoch", "a cache that fills"],
)
def test_what_is_no_leak(record, sizes):
    verdict = play(record, HOUR, sizes)
    assert "gpu_memory_growth" not in kinds(verdict) and not verdict.gpu_culprits


def test_a_failure_that_the_error_is_not_about_is_not_told(record):
    verdict = play(record, 60, lambda time: {"build": 79}, fails=True, told_of=12)
    assert verdict.cause == "cuda_oom" and "asked" not in verdict.evidence and not verdict.gpu_culprits


def test_jax_is_said_to_have_no_line(record):
    record.raises(1, "jaxlib.XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory allocating on device:GPU:0")
    assert "JAX and TensorFlow do not tell" in record.ends(1, 1).evidence["lines"]


@pytest.mark.parametrize(
    ("stack", "holding"),
    [
        ((CALL, STEP), "activations"),
        ((BACKWARD, STEP), "gradients"),
        ((STEP,), "optimizer state"),
        ((), None),
    ],
)
def test_the_innermost_frame_says_what_a_holding_is(stack, holding):
    assert holding_of(stack) == holding


@pytest.mark.parametrize(
    ("is_loading", "share", "warns_by"), [(False, None, 70), (False, 21 * GIB, 15), (True, None, None)]
)
def test_the_live_warning_comes_before_the_card_or_the_share_is_full(is_loading, share, warns_by):
    weights = Counter()
    forecast, warned_at = GpuForecast(lambda: weights, share), None
    for time in range(750):
        held = time * 100 * MIB
        weights[0] = held if is_loading else 0
        rows = {Gpu: {0: Gpu(memory_used=held + 6 * GIB, memory_total=80 * GIB)}}
        if forecast.warning(
            Sample(time, rows | {GpuAllocator: {0: GpuAllocator(held, *[held + 5 * GIB] * 2)}})
        ):
            warned_at = held / GIB
    assert warned_at is None if warns_by is None else warns_by / 3 < warned_at < warns_by
