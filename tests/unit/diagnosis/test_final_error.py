"""An error that the job printed and recovered from is not its cause."""

import pytest


@pytest.mark.parametrize("flushed_at", [4.899, 4.901])
def test_an_early_line_that_is_flushed_at_the_end_is_no_recovery(record, flushed_at):
    record.prints(flushed_at, "Resuming from epoch 3\n", stream=1)
    record.prints(
        4.9,
        'Traceback (most recent call last):\n  File "a.py", line 9, in <module>\n'
        "RuntimeError: CUDA out of memory. Tried to allocate 2.00 GiB\n",
    )
    assert record.ends(5, 1).cause == "cuda_oom"


def test_rays_memory_monitor(record):
    record.prints(
        4.9,
        'Traceback (most recent call last):\n  File "a.py", line 9, in <module>\n'
        "ray.exceptions.OutOfMemoryError: Task was killed due to the node running low on memory.\n",
    )
    verdict = record.ends(5, 1)
    assert (verdict.cause, verdict.killer) == ("oom_kill", "Ray")


def test_an_abort_is_told_by_its_message_and_not_by_a_frame_of_its_native_stack(record):
    message = "FATAL ERROR: Reached heap limit Allocation failed - JavaScript heap out of memory"
    stack = "----- Native stack trace -----\n\n 9: 0xb78db3 node::OOMErrorHandler()\n10: 0x195e476  [node]\n"
    record.prints(4.9, f"{message}\n{stack}")
    verdict = record.ends(5, -6)
    assert (verdict.cause, verdict.evidence["error"]) == ("crash", message)
