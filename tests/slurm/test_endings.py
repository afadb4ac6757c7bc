"""How a real Slurm ends a job. The shortest time limit is a minute, so all the jobs run together."""

import json
import shutil
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.helpers.command import TACHO, Tacho, until
from tests.rigs.slurm import Slurm

JOB = """
import os, pathlib, signal, sys, time
if "saves" in sys.argv:
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
pathlib.Path(sys.argv[1] + ".ready").touch()
time.sleep(600)
"""
# Only the first process of a step gets SIGTERM, so on a plain line of a script, tacho is killed outright.
FORMS = {
    "plain": "{tacho} run -- {job}",
    "exec": "exec {tacho} run -- {job} saves",
    "inside-srun": "srun {tacho} run -- {job} saves",
    "around-srun": "{tacho} run -- srun -n2 --overcommit {job}",
    "step-limit": "srun --time=1 {tacho} run -- {job}",
    "warned": "exec {tacho} run -- {job}",
}
SBATCH_FLAGS = {
    "limit": ["--time=1"],
    "shortened": ["--time=600"],
    "preempt": ["--partition=spot", "--nodelist=two"],
    "preempt-requeue": ["--partition=spot-requeue", "--nodelist=two"],
    "preempt-grace": ["--partition=spot-grace", "--nodelist=two"],
}
COMMANDS = {
    "shortened": ["scontrol", "update", "JobId={}", "TimeLimit=1"],
    "scancel": ["scancel", "{}"],
    "scancel-step": ["scancel", "{}.0"],
    "signal": ["scancel", "--batch", "--signal=TERM", "{}"],
    "requeue": ["scontrol", "requeuehold", "{}"],
}
EXPECTED = {
    "scancel": ("stopped", "job {} was cancelled in Slurm"),
    "requeue": ("evicted", "Slurm requeued job {}"),
    "preempt": ("evicted", "Slurm preempted job {}"),
    "limit": ("time_limit", "job {} reached Slurm's time limit"),
}
# Each is an ending, a form, and whether the cluster has accounting.
USUAL = [
    *((ending, form, False) for ending in EXPECTED for form in ("plain", "inside-srun")),
    *((ending, "plain", True) for ending in EXPECTED),
    ("scancel", "exec", False),
    ("requeue", "around-srun", False),
    ("limit", "around-srun", False),
]
OTHERS = [
    ("preempt-requeue", "inside-srun", False),
    ("preempt-grace", "inside-srun", False),
    ("scancel-step", "inside-srun", True),
    ("signal", "warned", False),
    ("shortened", "plain", False),
    ("none", "step-limit", False),
]


class Job:
    def __init__(self, slurm, tacho, ending, form):
        self.slurm, self.tacho, self.ending = slurm, tacho, ending
        self.log = tacho.folder / "job.out"
        (tacho.folder / "job.py").write_text(JOB)
        line = FORMS[form].format(tacho=TACHO, job=f"{sys.executable} job.py job")
        flags = ["--parsable", "--requeue", "--nodelist=one", f"--output={self.log}"]
        flags += SBATCH_FLAGS.get(ending, [])
        self.id = slurm("sbatch", *flags, f"--wrap={line}\necho after", cwd=tacho.folder, env=tacho.env)
        self._tasks = 2 if form == "around-srun" else 1

    def is_sampled(self):
        recordings = self.tacho.recordings() if (self.tacho.folder / "job.ready").exists() else []
        return sum(1 for it in recordings if it.samples.last()) == self._tasks

    def verdict(self):
        self.slurm.await_end(self.id)
        done = self.tacho("why", "--json", self.id, within=self.slurm.login)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    with ExitStack() as cleanup:
        clusters = {has: Slurm(tmp_path_factory.mktemp("slurm"), cleanup, has) for has in (False, True)}
        started = {}
        # Those with a limit go first and alone, so that a busy machine starts them within their minute.
        for is_timed in (True, False):
            for case in USUAL + OTHERS:
                ending, form, has_accounting = case
                if is_timed == (ending in ("limit", "shortened", "none")):
                    tacho = Tacho(tmp_path_factory.mktemp(f"{ending}-{form}"), cleanup)
                    started[case] = job = Job(clusters[has_accounting], tacho, ending, form)
                    until(job.is_sampled, 100)
        for job in started.values():
            if command := COMMANDS.get(job.ending):
                job.slurm(*(word.format(job.id) for word in command))
        for slurm in clusters.values():
            slurm("sbatch", "--nodelist=two", "--cpus-per-task=64", "--output=/dev/null", "--wrap=sleep 600")
        yield started


@pytest.mark.parametrize(("ending", "form", "has_accounting"), sorted(USUAL, key=lambda it: it[0] == "limit"))
def test_each_ending_has_its_own_explanation(jobs, ending, form, has_accounting):
    job = jobs[ending, form, has_accounting]
    if has_accounting:
        job.slurm.await_end(job.id)
        job.log.unlink()
        until(lambda: "RUNNING" not in job.slurm("sacct", "--duplicates", "--jobs", job.id))
    verdict, (cause, reason) = job.verdict(), EXPECTED[ending]
    assert (verdict["cause"], verdict["killer"]) == (cause, "Slurm")
    assert reason.format(job.id) in verdict["summary"]
    assert ("sacct" in verdict["evidence"]["source"]) == has_accounting
    assert (verdict["evidence"].get("node"), verdict["rank"]) == (None, None), "no task failed first"
    if form in ("exec", "inside-srun"):
        assert verdict["exit_code"] == 0
        assert form != "exec" or reason.format(job.id) in job.log.read_text()  # srun dies with its script
        assert "Save" not in (verdict["advice"] or "")
    elif form == "plain" and cause != "stopped":
        assert "`exec`" in verdict["advice"]


def test_the_accounting_tells_who_cancelled_a_job(jobs):
    assert jobs["scancel", "plain", True].verdict()["summary"].endswith("was cancelled in Slurm, by root.")


def test_the_answer_is_kept_for_where_slurm_cannot_be_asked(jobs):
    job = jobs["requeue", "plain", True]
    asked = job.verdict()
    assert job.tacho.why()["summary"] == asked["summary"]


def test_the_notice_in_the_log_is_enough(jobs, tacho):
    job = jobs["shortened", "plain", False]
    job.slurm.await_end(job.id)
    shutil.copytree(job.tacho.home, tacho.home)
    tacho.env["PATH"] = str(Path(TACHO).parent)
    verdict = tacho.why()
    assert (verdict["cause"], verdict["evidence"]["source"]) == (
        "time_limit",
        "Reported by Slurm's notice in the job's output.",
    )


def test_a_limit_that_was_changed_while_the_job_ran(jobs):
    assert jobs["shortened", "plain", False].verdict()["summary"].endswith("Slurm's time limit of 60 s.")


def test_a_steps_own_limit(jobs):
    job = jobs["none", "step-limit", False]
    verdict = job.verdict()
    assert verdict["summary"].endswith(f"step {job.id}.0 reached the time limit that srun gave it.")
    assert "Save a checkpoint on SIGTERM" in verdict["advice"]


def test_a_preempted_job_that_is_requeued(jobs):
    verdict = jobs["preempt-requeue", "inside-srun", False].verdict()
    assert "preempted" in verdict["summary"]
    assert "requeued" in verdict["summary"]
    assert "--requeue" not in verdict["advice"]


def test_a_job_that_leaves_within_its_grace_time_was_preempted_though_slurm_calls_it_completed(jobs):
    job = jobs["preempt-grace", "inside-srun", False]
    assert "preempted" in job.verdict()["summary"]
    assert "JobState=COMPLETED" in job.slurm("scontrol", "show", "job", job.id)


def test_a_cancelled_step(jobs):
    job = jobs["scancel-step", "inside-srun", True]
    until(lambda: job.verdict()["cause"] == "stopped")
    assert f"step {job.id}.0 was cancelled" in job.verdict()["summary"]


def test_a_signal_sent_through_slurm_is_no_cancellation_whatever_the_notice_says(jobs):
    job = jobs["signal", "warned", False]
    verdict = job.verdict()
    assert "CANCELLED" in job.log.read_text()
    assert (verdict["cause"], verdict["killer"]) == ("signal", "Slurm")
