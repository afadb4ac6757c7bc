"""A job that has not started has nothing to profile."""

import pytest

from tachograph.record import create
from tachograph.record.events import GpuQueued, PodPending
from tests.helpers.records import Record


@pytest.mark.parametrize(
    ("command", "event"),
    [
        (
            "stacks",
            GpuQueued(time=5, text="waiting for 1 whole GPU", supervisor=99, supervisor_start_ticks=1),
        ),
        ("profile", PodPending(time=5, text="no node fits")),
    ],
)
def test_a_queued_job_is_said_not_to_have_started(tacho, cli, command, event):
    folder = tacho.home / "runs/waiting"
    create.create_run_folder(str(folder), "waiting", 1_700_000_000)
    record = Record(folder, has_started=False).stays_running()
    record.add(event)
    done = cli(command, "waiting")
    assert done.returncode and "waiting has not started yet" in done.stderr
