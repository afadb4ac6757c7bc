"""A run that has not started is not simply called running."""

import pytest

from tachograph.common.errors import TachoError
from tachograph.dashboard import flames
from tachograph.dashboard.overview import overview
from tachograph.record.run import StoredRun
from tests.helpers.dashboard import GPU_WAIT, Unstarted, run_folder


@pytest.mark.parametrize(("event", "fields"), [("gpu_wait", GPU_WAIT), ("pending", {"text": "no node fits"})])
def test_a_waiting_run_is_queued_until_it_fails_to_start(tacho, event, fields):
    record = Unstarted(run_folder(tacho, "waiting"))
    record.event(5, event, **fields)
    run = StoredRun.open(record.run_folder)
    assert overview(run, run.recordings()).run.queued
    with pytest.raises(TachoError, match="no start of waiting has been recorded"):
        flames.held(run, run.recordings(), None, "peak")
    record.event(9, "start_failed", reason="no room")
    assert not overview(run, run.recordings()).run.queued
