"""What a library's frames tell of an allocation: which thread made it, and how to stop it from piling up."""

from __future__ import annotations

from typing import NamedTuple

from tachograph.record.frames import Stack, own_frame


class _Keeper(NamedTuple):
    """A function that is known to collect, by the end of its file's path and its name."""

    file: str
    function: str
    advice: str
    thread: str | None = None  # what a thread is that runs it
    on_a_gpu: str | None = None  # the advice, where it is another for GPU memory


_RESULTS = "The workers' results are kept in the parent. "
_KEEPERS = (
    _Keeper(
        "/torch/utils/data/_utils/worker.py",
        "_worker_loop",
        "DataLoader workers keep part of what they load. Look for a cache in the dataset, and bound it.",
    ),
    _Keeper(
        "/transformers/trainer.py",
        "evaluation_loop",
        "For `compute_metrics`, the Trainer keeps all of an evaluation's logits. Reduce them with "
        "`preprocess_logits_for_metrics`, or set `batch_eval_metrics=True`. `eval_accumulation_steps` does "
        "not help: it only moves them to the host.",
        on_a_gpu="For `compute_metrics`, the Trainer keeps all of an evaluation's logits on the GPU. Reduce "
        "them with `preprocess_logits_for_metrics`, or move them to the host with `eval_accumulation_steps`.",
    ),
    _Keeper(
        "/loops/evaluation_loop.py",
        "_evaluation_step",
        "Something keeps each batch's output through validation or testing. Reduce it within the step, with "
        "`self.log` or a metric that keeps only sums, and store no tensors for the epoch's end.",
    ),
    _Keeper(
        "/loops/prediction_loop.py",
        "_predict_step",
        "`predict` keeps every batch's output. Pass `return_predictions=False`, and write them out with a "
        "`BasePredictionWriter`.",
    ),
    _Keeper(
        "/multiprocessing/pool.py",
        "_handle_results",
        _RESULTS
        + "Use each as it comes from `imap_unordered` and let it go, or have the workers return less.",
        "a multiprocessing pool's result handler, which receives what the workers return",
    ),
    _Keeper(
        "/concurrent/futures/process.py",
        "run",
        _RESULTS + "Drop each future once its result is used, or have the workers return less.",
        "a ProcessPoolExecutor's manager thread, which receives what the workers return",
    ),
    _Keeper(
        "/torch/utils/data/_utils/pin_memory.py",
        "_pin_memory_loop",
        "Something keeps the batches that the DataLoader yields, or views of them.",
        "a DataLoader's pin-memory thread, which receives the workers' batches",
    ),
)
_THREAD_START = "/threading.py"


def leak_remedy(stack: Stack) -> str:
    keeper = _keeper(stack)
    return keeper.advice if keeper else "Look for what each step keeps."


def gpu_leak_remedy(stack: Stack) -> str:
    if keeper := _keeper(stack):
        return keeper.on_a_gpu or keeper.advice
    return (
        "Something keeps each step's result, or a loss whose graph leads to it. Keep its `.item()` or "
        "`.detach().cpu()` instead."
    )


def thread_without_own_code(stack: Stack) -> str | None:
    """What a thread is that a library started for itself."""
    if not stack or own_frame(stack) or not stack[-1].file.endswith(_THREAD_START):
        return None
    if (keeper := _keeper(stack)) and keeper.thread:
        return keeper.thread
    target = next((frame for frame in reversed(stack) if not frame.file.endswith(_THREAD_START)), stack[0])
    return f"a thread that runs {target.function} of {'/'.join(target.file.split('/')[-2:])}"


def _keeper(stack: Stack) -> _Keeper | None:
    """The innermost, since a worker that is forked in an evaluation has that in its stack too."""
    found = (
        keeper
        for frame in stack
        for keeper in _KEEPERS
        if frame.function == keeper.function and frame.file.endswith(keeper.file)
    )
    return next(found, None)
