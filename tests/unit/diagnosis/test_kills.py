"""Whose OOM kill it was, where there is only a counter to go by."""

import pytest

from tachograph.common.units import GIB, MIB
from tachograph.record.events import JobExited, KernelOomKill, OomCounted, PostMortem
from tachograph.record.tables import Host, Neighbours
from tests.helpers.command import kinds
from tests.helpers.records import TOP_PID, Record

COUNTED = {"oom": 1, "oom_kill": 1}
AT_LIMIT = {"memory_max": 16 * GIB, **COUNTED}


def neighbours(present, departed):
    return {Neighbours: {0: Neighbours(present, departed)}}


def test_137_alone_is_no_oom_kill_even_near_the_limit(record):
    for time in range(10):
        record.sample(time, 15.5 * GIB)
    verdict = record.ends(10, -9)
    assert (verdict.cause, verdict.killer) == ("signal", None)


def test_kills_from_before_the_job_do_not_count(record):
    for time in range(10):
        record.sample(time, cgroup={"oom_kill": 4})
    assert record.ends(10, -9).cause == "signal"


def test_the_top_process_is_the_victim_when_it_dies_as_the_counter_rises(record):
    for time in range(10):
        record.sample(time, 7 * GIB)
    record.sample(10, 0, cgroup=COUNTED)
    verdict = record.ends(9.5, -9)
    assert (verdict.cause, verdict.victim.pid, verdict.killer) == ("oom_kill", TOP_PID, "kernel")
    assert verdict.evidence["limit"].startswith("16.0 GiB")


def test_a_victim_that_dies_between_the_reading_of_its_cgroup_and_its_own(record):
    record.sample(0.1, 0, others=16 * GIB)
    record.sample(0.2, 0, cgroup=COUNTED)
    record.add(JobExited(time=0.15, status=-9, max_rss=15 * GIB))
    verdict = record.verdict()
    assert (verdict.cause, verdict.victim.pid) == ("oom_kill", TOP_PID)


def test_what_a_dying_victim_has_yet_to_give_back_is_no_neighbours(record):
    record.process(1)
    record.sample(0, workers={1: 4 * GIB})
    record.sample(1, others=15 * GIB)
    record.process_ended(2, 1, -9)
    record.sample(2, cgroup=COUNTED)
    [finding] = record.ends(3, 0).findings
    assert finding.evidence["victim"] == f"pid {TOP_PID + 1}, python, last seen holding 4.0 GiB"


@pytest.mark.parametrize("killed_at", [5, 10])
def test_a_neighbours_kill_is_not_the_jobs(record, killed_at):
    for time in range(11):
        if time < killed_at:
            record.sample(time, others=14 * GIB, more=neighbours(1, 0))
        else:
            record.sample(time, GIB if time < 10 else 0, cgroup=COUNTED, more=neighbours(0, 1))
    verdict = record.ends(9.9, -9)
    assert (verdict.cause, kinds(verdict)) == ("signal", set())


@pytest.mark.parametrize(("max_rss", "cause"), [(GIB, "signal"), (7 * GIB, "oom_kill")])
def test_a_neighbour_that_lived_between_two_samples(record, max_rss, cause):
    record.sample(0)
    record.add(JobExited(time=5, status=-9, max_rss=max_rss, cgroup={"memory_anon": 0, **AT_LIMIT}))
    assert record.verdict().cause == cause


@pytest.mark.parametrize(("counted", "ended"), [(4, 6), (6, 4)], ids=["slow to die", "counter read late"])
def test_a_victim_and_the_counter_may_be_out_of_step(record, counted, ended):
    record.process(1)
    for time in range(10):
        record.sample(
            time, workers={1: 14 * GIB} if time < ended else {}, cgroup=COUNTED if time >= counted else None
        )
    record.process_ended(ended, 1, -9)
    [finding] = record.ends(10, 0).findings
    assert finding.evidence["victim"].startswith(f"pid {TOP_PID + 1}")


def test_a_kernel_log_that_is_read_long_after_the_end_tells_of_one_kill(record):
    record.process(1)
    record.sample(0, workers={1: 14 * GIB})
    record.add(JobExited(time=1, status=1, cgroup=AT_LIMIT))
    victim = {"pid": TOP_PID + 1, "name": "python", "is_job": True, "resident": 15 * GIB}
    record.add(KernelOomKill(time=5, **victim, scope="cgroup", limit=16 * GIB, with_group=False))
    record.process_ended(1.5, 1, -9)
    verdict = record.verdict()
    assert (verdict.cause, verdict.evidence["source"][:14]) == ("oom_kill", "The kernel log")
    assert "killed a process" in verdict.findings[0].summary


def test_a_counter_that_was_last_read_before_the_death_rules_nothing_out(record):
    record.sample(0)
    assert "neither shown nor ruled out" in record.ends(60, -9).evidence["memory"]


@pytest.mark.parametrize("status", [0, None])
def test_a_worker_that_ends_as_a_neighbour_is_killed_is_no_victim(record, status):
    record.process(1)
    for time in range(5):
        record.sample(time, workers={1: 2 * GIB}, others=100 * MIB, more=neighbours(1, 0))
    record.process_ended(5, 1, status)
    for time in range(5, 9):
        record.sample(time, cgroup=COUNTED, more=neighbours(0, 1))
    assert not record.ends(9, 0).findings


@pytest.mark.parametrize(
    ("ended", "status", "cause"), [(6, 0, "ok"), (6, 1, "oom_kill"), (6, 137, "oom_kill"), (200, 1, "error")]
)
def test_a_workers_kill_is_reported_however_the_job_ends(record, ended, status, cause):
    record.process(1)
    record.process(2)
    for time in range(5):
        record.sample(time, workers={1: 6 * GIB, 2: MIB})
    record.process_ended(5, 1, None)
    record.process_ended(5, 2, None)
    for time in range(5, ended):
        record.sample(time, cgroup=COUNTED)
    verdict = record.ends(ended, status)
    [finding] = verdict.findings
    assert (verdict.cause, finding.kind) == (cause, "child_oom_kill")
    assert finding.evidence["victim"].startswith(f"pid {TOP_PID + 1}")


@pytest.mark.parametrize(("sampled_until", "cause"), [(600, "oom_kill"), (2, "error")])
def test_a_pool_that_is_seen_to_wait_for_a_killed_worker_until_its_time_out(record, sampled_until, cause):
    record.process(1)
    record.sample(0, workers={1: 14 * GIB})
    record.process_ended(1, 1, -9)
    for time in range(1, sampled_until):
        record.sample(time, cgroup=COUNTED, job={"cpu_ms": 1000})
    record.raises(599.9, "TimeoutError")
    assert record.ends(600, 1).cause == cause


def test_a_time_out_long_after_a_kill_that_the_job_got_over(record):
    record.process(1)
    record.sample(0, workers={1: 14 * GIB})
    record.process_ended(1, 1, -9)
    for time in range(1, 20):
        record.sample(time, cgroup=COUNTED)
    record.prints(5, "step 1\n", stream=1)
    record.raises(19.9, "TimeoutError")
    verdict = record.ends(20, 1)
    assert (verdict.cause, kinds(verdict)) == ("error", {"child_oom_kill"})


def test_a_kill_early_in_a_long_run_is_still_found(record):
    record.process(1)
    record.process_ended(20_000, 1, -9)
    record.add(OomCounted(time=20_000))
    for time in range(40_000):
        record.sample(
            time, workers={1: 9 * GIB} if time < 20_000 else {}, cgroup=None if time < 20_000 else COUNTED
        )
    [finding] = record.ends(40_000, 0).findings
    assert "5 h 33 min" in finding.summary and "9.0 GiB" in finding.evidence["victim"]


def test_a_host_wide_kill_does_not_blame_the_containers_limit(record):
    for time in range(5):
        record.sample(time, 7 * GIB, more={Host: {0: Host(memory_total=64 * GIB, memory_available=GIB)}})
    record.sample(5, 0, cgroup={"oom_kill": 1})
    verdict = record.ends(5, -9)
    assert verdict.evidence["limit"].startswith("The host's whole 64.0 GiB ran out")
    assert "others" in verdict.evidence
    assert kinds(verdict) == {"host_memory_pressure"}


def test_a_record_that_just_stops_near_the_limit_claims_no_kill(record):
    for time in range(10):
        record.sample(time, 15.8 * GIB)
    record.add(PostMortem(time=9))
    verdict = record.verdict()
    assert (verdict.cause, verdict.victim) == ("lost", None)
    assert "none was recorded" in verdict.evidence["memory"]


def test_the_node_that_failed_first_speaks_for_the_run(tmp_path):
    waiting, failing = Record(tmp_path / "run", "node-a"), Record(tmp_path / "run", "node-b")
    waiting.ends(30, 1)
    verdict = failing.ends(10, -11)
    assert (verdict.cause, verdict.node, verdict.victim.node) == ("crash", "node-b", "node-b")


def test_a_spike_that_only_the_cgroup_shows_as_its_process_dies_is_the_victims(record):
    for time in range(10):
        record.sample(time, 10 * GIB)
    record.sample(9.5, 0, cgroup={"memory_anon": 16 * GIB, "oom": 1, "oom_kill": 1})
    record.sample(9.6, 0, cgroup={"oom": 1, "oom_kill": 1})
    verdict = record.ends(9.55, -9)
    assert verdict.cause == "oom_kill" and verdict.peak.memory > 15 * GIB
