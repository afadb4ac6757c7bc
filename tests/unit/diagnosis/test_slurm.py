"""Which of Slurm's reports are about a run's end, and what is then said."""

import time
from signal import SIGKILL, SIGTERM

import pytest

from tachograph.common.units import GIB
from tachograph.record.events import JobExited, SignalReceived, SlurmEnded
from tachograph.record.run import StoredRun
from tachograph.record.slurm import SlurmPlace
from tachograph.targets.runs import recordings_of
from tests.helpers.records import Record

START = 1_700_000_000


@pytest.fixture(autouse=True)
def _without_slurms_commands(monkeypatch):
    monkeypatch.setenv("PATH", "/nonexistent")


def job(folder, node="node-a", seconds_left=None, **place):
    """Job 7, sampled for 100 s."""
    where = SlurmPlace(7, log=str(folder / "log"), **place)._asdict()
    record = Record(folder / "run", node, START, slurm=where, slurm_seconds_left=seconds_left)
    for second in range(101):
        record.sample(second)
    record.goes_silent()
    return record


def sigterm(second):
    return SignalReceived(
        time=second, number=int(SIGTERM), from_terminal=False, sender_pid=5, sender_name="slurmstepd"
    )


def verdict_with_notice(record, subject, second, rest=""):
    at = time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(START + second))
    notice = f"slurmstepd: error: *** {subject} ON node-a CANCELLED AT {at}{rest} ***\n"
    (record.run_folder.parent / "log").write_text(f"epoch 3\n{notice}")
    recordings_of(StoredRun.open(record.run_folder))
    return record.verdict()


@pytest.mark.parametrize(
    ("subject", "second", "rest", "cause"),
    [
        ("JOB 7", 100, " DUE TO TIME LIMIT", "time_limit"),
        ("JOB 7", 100, ".123 DUE TO PREEMPTION", "evicted"),
        ("JOB 7", 100, " DUE to SIGNAL Terminated", "stopped"),
        ("JOB 7", 400, " DUE TO NODE FAILURE, SEE SLURMCTLD LOG FOR DETAILS", "evicted"),
        ("STEP 7.0", 100, " DUE TO TIME LIMIT", "time_limit"),
        ("STEP 7.0", 100, "", "lost"),  # another task may have failed
        ("STEP 7.1", 100, " DUE TO TIME LIMIT", "lost"),
        ("JOB 70", 100, " DUE TO TIME LIMIT", "lost"),
        ("JOB 7", 400, " DUE TO TIME LIMIT", "lost"),  # the job outlasted the run
        ("JOB 7", -60, " DUE TO JOB REQUEUE", "lost"),  # the attempt before
    ],
)
def test_a_record_that_stops_is_explained_only_by_its_own_notice(tmp_path, subject, second, rest, cause):
    assert verdict_with_notice(job(tmp_path, step=0), subject, second, rest).cause == cause


@pytest.mark.parametrize(("status", "cause"), [(1, "error"), (0, "ok")])
def test_a_job_that_ended_by_itself_just_before_its_limit(tmp_path, status, cause):
    record = job(tmp_path, seconds_left=101)
    record.add(JobExited(time=100, status=status))
    assert verdict_with_notice(record, "JOB 7", 101, " DUE TO TIME LIMIT").cause == cause


@pytest.mark.parametrize(("seconds_left", "cause"), [(80, "time_limit"), (101, "time_limit"), (200, "lost")])
def test_a_record_that_stops_at_the_announced_end_time(tmp_path, seconds_left, cause):
    assert job(tmp_path, seconds_left=seconds_left).verdict().cause == cause


def test_slurms_word_outranks_the_announced_end_time(tmp_path):
    assert verdict_with_notice(job(tmp_path, seconds_left=90), "JOB 7", 100).cause == "stopped"


@pytest.mark.parametrize(
    ("status", "advice"),
    [(0, "If it saved"), (1, "Resume"), (-SIGTERM, "Save a checkpoint on SIGTERM"), (-SIGKILL, "KillWait")],
)
def test_advice_on_checkpoints_fits_what_the_job_did_with_sigterm(tmp_path, status, advice):
    record = job(tmp_path, seconds_left=90, is_whole_task=True)
    record.add(sigterm(95))
    verdict = record.ends(100, int(status))
    assert verdict.cause == "time_limit"
    assert advice in verdict.advice
    assert ("on SIGTERM" in verdict.advice) == (status == -SIGTERM)


def test_a_task_that_failed_before_the_limit_speaks_for_the_run(tmp_path):
    failed, waiting = (job(tmp_path, node, step=0, task=task, tasks=2) for task, node in enumerate("ab"))
    failed.add(JobExited(time=100, status=3))
    waiting.add(sigterm(700))
    waiting.add(SlurmEnded(time=700, how="time_limit", ended_at=START + 700, source="log"))
    verdict = waiting.ends(700, -int(SIGTERM))
    assert (verdict.cause, verdict.node) == ("error", "a")


def test_memory_is_summed_over_a_nodes_tasks_and_not_over_nodes(tmp_path):
    for task, node in enumerate("aaab"):
        verdict = job(tmp_path, node, step=0, task=task, tasks=4).ends(100, 0)
    assert 3 * GIB < verdict.suggested.memory < 5 * GIB
