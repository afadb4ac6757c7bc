"""A run that has not started is not simply called running."""

import pytest

from tachograph.common.errors import TachoError
from tachograph.dashboard import flames
from tachograph.dashboard.overview import overview
from tachograph.record.events import GpuQueued, PodPending, StartFailed
from tachograph.record.run import StoredRun
from tests.helpers.dashboard import GPU_WAIT, Unstarted, run_folder


@pytest.mark.parametrize("event", [GpuQueued(time=5, **GPU_WAIT), PodPending(time=5, text="no node fits")])
def test_a_waiting_run_is_queued_until_it_fails_to_start(tacho, event):
    record = Unstarted(run_folder(tacho, "waiting"))
    record.add(event)
    run = StoredRun.open(record.run_folder)
    assert overview(run, run.recordings()).run.queued
    with pytest.raises(TachoError, match="no start of waiting has been recorded"):
        flames.held(run, run.recordings(), None, "peak")
    record.add(StartFailed(time=9, reason="no room"))
    assert not overview(run, run.recordings()).run.queued
