"""Which verdicts of real runs lead to another attempt."""

import pytest

from tachograph import Job, Resources
from tachograph.diagnosis.diagnose import diagnosis_of
from tachograph.diagnosis.retry import decide
from tachograph.gpus.shares import AVOID_VARIABLE
from tachograph.record.run import StoredRun
from tests.helpers import stored


def decision(name, folder, is_limit_ours=True, gpus=0):
    run = StoredRun.open(stored.unpack(name, folder))
    diagnosis = diagnosis_of(run, run.recordings())
    memory = diagnosis.verdict.peak.memory_limit if is_limit_ours else None
    return decide(Job("true", resources=Resources(memory=memory, gpus=gpus)), diagnosis, run.recordings())


def test_a_spike_under_our_limit_gets_the_suggested_size(tmp_path):
    job, _ = decision("case-concat_spike", tmp_path)
    assert job.resources.memory == stored.expected_verdict("case-concat_spike")["suggested"]["memory"]


def test_a_spike_under_another_limit_is_not_retried(tmp_path):
    job, reason = decision("case-concat_spike", tmp_path, is_limit_ours=False)
    assert job is None and "not one that --memory set" in reason


@pytest.mark.parametrize(
    "name", ["case-late_leak", "case-loss_graph", "case-outside_sigkill", "case-fragmented"]
)
def test_what_would_happen_again_is_not_retried(tmp_path, name):
    assert decision(name, tmp_path).job is None


@pytest.mark.parametrize("name", ["gce-preempted", "kubernetes-preempted", "case-rank0_prepares"])
def test_an_eviction_or_a_timeout_is_retried_unchanged(tmp_path, name):
    assert decision(name, tmp_path, is_limit_ours=False).job == Job("true", resources=Resources(gpus=0))


def test_a_gpu_fault_is_retried_only_where_another_gpu_can_be_booked(tmp_path):
    job, _ = decision("gpu-xid", tmp_path / "booked", gpus=1)
    [avoided] = job.env[AVOID_VARIABLE].split(",")
    assert avoided.startswith("GPU-")
    assert decision("gpu-xid", tmp_path / "unbooked").job is None
