"""An error that the job printed and recovered from is not its cause."""

import pytest

from tachograph.record.events import ProcessNamed
from tests.helpers.records import traceback

OOM = "RuntimeError: CUDA out of memory. Tried to allocate 2.00 GiB"
NO_SPACE = "OSError: [Errno 28] No space left on device"
CAUSED = "\nThe above exception was the direct cause of the following exception:\n\n"
WHILE_HANDLING = "\nDuring handling of the above exception, another exception occurred:\n\n"
OUT, ERR = 1, 2


def caught(error):
    """What `traceback.print_exc()` prints in a function that handles the error."""
    return traceback(error).replace("<module>", "step")


# What the job prints, each at a time and to a stream; its exit code at 10 s; and the cause.
ENDINGS = {
    "uncaught": ([(9, OUT, "step 1\n"), (9.9, ERR, traceback(OOM))], 1, "cuda_oom"),
    "wrapped": ([(9.9, ERR, caught(OOM) + CAUSED + traceback("ValueError: step failed"))], 1, "cuda_oom"),
    "noise after": ([(9.8, ERR, traceback(OOM)), (9.9, ERR, "Warning: leak\n")], 1, "cuda_oom"),
    "logged, then gave up": ([(9.9, ERR, caught(OOM))], 2, "cuda_oom"),
    "then succeeded": ([(9.9, ERR, caught(OOM))], 0, "ok"),
    "then another error": ([(9.8, ERR, caught(OOM)), (9.9, ERR, traceback("KeyError: 'a'"))], 1, "error"),
    "then more steps": ([(9.7, ERR, caught(NO_SPACE)), (9.9, OUT, "step 2\n")], 1, "error"),
    "said it recovered": ([(9.8, ERR, caught(OOM)), (9.9, OUT, "retrying\n")], 1, "error"),
    "then silent work": ([(6, ERR, caught(OOM))], 1, "error"),
    "then a time-out": ([(9.5, ERR, caught(OOM)), (9.9, ERR, traceback("TimeoutError"))], 1, "cuda_oom"),
    "then steps and a time-out": (
        [(9.5, ERR, caught(OOM)), (9.7, OUT, "step 2\n"), (9.9, ERR, traceback("TimeoutError"))],
        1,
        "error",
    ),
    "a bug in the handler": ([(9.9, ERR, caught(OOM) + WHILE_HANDLING + traceback("NameError"))], 1, "error"),
    "only in the source line": (
        [(9.9, ERR, traceback("    assert len('CUDA out of memory') == 0\nAssertionError"))],
        1,
        "error",
    ),
    "merely printed": ([(9.9, OUT, "CUDA out of memory\nstep 1\n")], 1, "error"),
}


@pytest.mark.parametrize("is_merged", [False, True], ids=["apart", "merged"])
@pytest.mark.parametrize("name", ENDINGS)
def test_the_cause_is_the_error_that_it_ended_on(record, name, is_merged):
    printed, status, cause = ENDINGS[name]
    for time, stream, text in printed:
        record.prints(time, text, OUT if is_merged else stream)
    assert record.ends(10, status).cause == cause


@pytest.mark.parametrize("flushed_at", [4.899, 4.901])
def test_an_early_line_that_is_flushed_at_the_end_is_no_recovery(record, flushed_at):
    record.prints(flushed_at, "Resuming from epoch 3\n", OUT)
    record.raises(4.9, OOM)
    assert record.ends(5, 1).cause == "cuda_oom"


@pytest.mark.parametrize("top", ["sh", "python"])
def test_a_closing_line_is_no_recovery(record, top):
    record.add(ProcessNamed(id=0, name=top, role=None, script=None))
    record.raises(4.6, OOM)
    record.prints(4.99, "Done at noon\n", OUT)
    assert record.ends(5, 1).cause == "cuda_oom"


def test_rays_memory_monitor(record):
    error = "ray.exceptions.OutOfMemoryError: Task was killed due to the node running low on memory."
    record.raises(4.9, error)
    verdict = record.ends(5, 1)
    assert (verdict.cause, verdict.killer) == ("oom_kill", "Ray")


def test_an_abort_is_told_by_its_message_and_not_by_a_frame_of_its_native_stack(record):
    message = "FATAL ERROR: Reached heap limit Allocation failed - JavaScript heap out of memory"
    stack = "----- Native stack trace -----\n\n 9: 0xb78db3 node::OOMErrorHandler()\n10: 0x195e476  [node]\n"
    record.prints(4.9, f"{message}\n{stack}")
    verdict = record.ends(5, -6)
    assert (verdict.cause, verdict.evidence["error"]) == ("crash", message)
