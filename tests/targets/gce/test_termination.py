"""When the instance goes away under a job."""

import json
import os
import signal
from contextlib import suppress

import pytest

from tachograph.record.events import JobStarted
from tachograph.record.run import StoredRun
from tachograph.targets import runs
from tachograph.targets.base import Unreachable
from tests.helpers.command import is_alive, until
from tests.helpers.gce import is_untouched, launch, pull_to_the_end


def cut_power(tacho, instance):
    instance.machine.link.cut(stay_down=True)
    (recording,) = tacho.recordings(instance.machine.home / "hosted")
    started = recording.first(JobStarted)
    pids = [*started.helpers, started.supervisor, started.pid]
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in filter(is_alive, pids):
            with suppress(ProcessLookupError):
                os.kill(pid, number)
    until(lambda: not recording.is_being_written())
    instance.status = "TERMINATED"


def power_on(instance):
    instance.status, instance.machine.link.is_up = "RUNNING", True


def test_a_cut_link_is_outlived_and_a_preemption_is_an_eviction(cloud, box, tacho):
    job = [
        "sh",
        "-c",
        "echo one; timeout 80 sh -c 'until [ -e ~/go ]; do sleep 0.1; done'; echo two; exec sleep 90",
    ]
    run = tacho.start("run", "--target", cloud.url("trainer"), "--", *job)
    assert run.stdout.readline() == "one\n"
    box.machine.link.cut()
    (box.machine.folder / "go").touch()
    assert run.stdout.readline() == "two\n"
    cloud.log(box, "compute.instances.preempted")
    cut_power(tacho, box)
    assert (run.wait(60), run.stdout.read()) == (255, "")
    said = run.stderr.read()
    assert "Compute Engine preempted trainer" in said and "outputs" not in said
    verdict = tacho.why()
    assert (verdict["cause"], verdict["killer"]) == ("evicted", "Compute Engine")
    assert is_untouched(box)


def restart(cloud, box):
    power_on(box)


def restart_out_of_reach(cloud, box):
    box.status = "RUNNING"


def delete(cloud, box):
    del cloud.instances["trainer"]


@pytest.mark.parametrize(
    ("operation", "afterwards", "cause", "words"),
    [
        ("compute.instances.preempted", restart, "evicted", "preempted trainer"),
        ("compute.instances.preempted", delete, "evicted", "may have ended since"),
        ("compute.instances.hostError", restart_out_of_reach, "evicted", "the host of trainer failed"),
        ("compute.instances.deferredStop", None, "time_limit", "at its run-time limit"),
        ("stop", None, "lost", "by bob@example.com"),
        (None, delete, "lost", "trainer no longer exists"),
    ],
)
def test_the_verdict_follows_googles_log(cloud, box, here, tacho, operation, afterwards, cause, words):
    cloud.log(box, "compute.instances.preempted", -600)  # before the job, so not its concern
    placement = launch(here, cloud.url("trainer"))
    if operation:
        cloud.log(box, operation, user="bob@example.com")
    cut_power(tacho, box)
    if afterwards:
        afterwards(cloud, box)
    here(placement.target).close()  # or it might not have noticed yet that its connection is dead
    pull_to_the_end(placement)
    verdict = tacho.why()
    assert verdict["cause"] == cause and words in json.dumps(verdict)
    if afterwards is delete:
        assert len(list(runs.remove([StoredRun.open(placement.run_folder)]))) == 1


@pytest.mark.parametrize(("seconds_later", "cause"), [(0, "evicted"), (600, "signal")])
def test_a_shutdowns_sigterm_is_an_eviction_only_at_the_time_of_one(
    cloud, box, here, tacho, seconds_later, cause
):
    placement = launch(here, cloud.url("trainer"))
    cloud.log(box, "compute.instances.preempted", seconds_later)
    runs.signal_run(StoredRun.open(placement.run_folder), signal.SIGTERM)
    pull_to_the_end(placement)
    assert tacho.why()["cause"] == cause


def test_fetch_corrects_the_verdict_of_a_job_that_had_finished_unseen(cloud, box, here, tacho):
    job = "timeout 80 sh -c 'until [ -e ~/go ]; do sleep 0.1; done'; echo weights > model"
    placement = launch(here, cloud.url("trainer"), job, outputs=["model"])
    (box.machine.folder / "go").touch()
    until(lambda: not tacho.recordings(box.machine.home / "hosted")[0].is_being_written())
    cloud.log(box, "compute.instances.preempted", 3 * 3600)
    cut_power(tacho, box)
    pull_to_the_end(placement)
    verdict = tacho.why()
    assert verdict["cause"] == "evicted" and verdict["duration"] >= 3 * 3600
    power_on(box)
    assert tacho("fetch").returncode == 0
    assert (tacho.why()["cause"], (tacho.folder / "model").read_text()) == ("ok", "weights\n")


@pytest.mark.parametrize("status", ["RUNNING", "SUSPENDED"])
def test_a_job_that_may_be_alive_is_not_given_up(cloud, box, here, status):
    placement = launch(here, cloud.url("trainer"))
    box.machine.link.cut(stay_down=True)
    box.status = status
    for _ in range(2):  # on the old connection, and on a new one
        with pytest.raises(Unreachable):
            runs.pull(placement)
    assert not placement.is_complete and is_untouched(box)
