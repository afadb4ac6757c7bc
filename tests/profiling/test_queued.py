"""A job that has not started has nothing to profile."""

import pytest

from tests.helpers.dashboard import GPU_WAIT, Unstarted, run_folder


@pytest.mark.parametrize(
    ("command", "event", "fields"),
    [("stacks", "gpu_wait", GPU_WAIT), ("profile", "pending", {"text": "no node fits"})],
)
def test_a_queued_job_is_said_not_to_have_started(tacho, command, event, fields):
    Unstarted(run_folder(tacho, "waiting")).event(5, event, **fields)
    done = tacho(command, "waiting")
    assert done.returncode and "waiting has not started yet" in done.stderr
