"""The same troubles in runs of a minute, an hour and three days, with the recorder's summary and without."""

import os
import shutil
from dataclasses import astuple

import pytest

from tachograph.analysis.episodes.at_limit import at_limit
from tachograph.analysis.episodes.spike import spike_before
from tachograph.analysis.kills import fatal_kill
from tachograph.analysis.node import NodeModel
from tachograph.common.units import DAY, GIB, HOUR, MINUTE
from tachograph.record import layout
from tachograph.record.events import KernelOomKill
from tachograph.record.run import StoredRun
from tests.helpers.command import kinds
from tests.helpers.records import TOP_PID
from tests.helpers.replays import HEALTHY, LIMIT, TROUBLES, Phase, Replay, habits, planted

TEN_MINUTES, THREE_DAYS = 10 * MINUTE, 3 * DAY
# Three days at a sample a second take too long to write. benchmarks/verdict_cost.py replays those.
INTERVALS = {MINUTE: 1, HOUR: 1, THREE_DAYS: 10}
BLUR_SECONDS = 31  # of an episode's edge, by the summary


def replay(folder, seconds, phase_at, **options):
    return Replay(folder, INTERVALS[seconds], **options).play(seconds, phase_at).record


def verdict_of(record, seconds, status=0):
    """It must be the same for the record as the first release wrote it, which had no summary."""
    verdict = record.ends(seconds, status)
    os.unlink(f"{record.folder}/{layout.SUMMARY}")
    assert record.verdict() == verdict
    return verdict


def finding_of(verdict, kind):
    [found] = [finding for finding in verdict.findings if finding.kind == kind]
    return found


def edges(finding):
    return [time for episode in finding.episodes for time in astuple(episode)]


@pytest.mark.parametrize("seconds", INTERVALS)
def test_a_healthy_run_has_no_finding(tmp_path, seconds):
    assert verdict_of(replay(tmp_path, seconds, habits), seconds).findings == []


@pytest.mark.parametrize("kind", TROUBLES)
def test_most_of_a_minute(tmp_path, kind):
    record = replay(tmp_path, MINUTE, planted([(5, MINUTE, TROUBLES[kind])]))
    verdict = verdict_of(record, MINUTE, status=1)  # only a failure tells so short a stall from a sleep
    assert kinds(verdict) == {kind}
    assert edges(verdict.findings[0]) == pytest.approx([5, MINUTE], abs=1)


@pytest.mark.parametrize("kind", TROUBLES)
def test_ten_minutes_of_an_hour(tmp_path, kind):
    record = replay(tmp_path, HOUR, planted([(1007, 1007 + TEN_MINUTES, TROUBLES[kind])], habits))
    [finding] = verdict_of(record, HOUR).findings
    assert (finding.kind, edges(finding)) == (kind, [finding.start, finding.end])
    assert edges(finding) == pytest.approx([1007, 1607], abs=BLUR_SECONDS)
    assert finding.summary.endswith(("for 10 min.", "for 11 min."))


# Each trouble comes once, at an odd time of its own.
STARTS = {kind: 7700 + 41_410 * place for place, kind in enumerate(TROUBLES)}


@pytest.fixture(scope="module")
def three_days(tmp_path_factory):
    folder = tmp_path_factory.mktemp("three-days")
    plants = [(start, start + TEN_MINUTES, TROUBLES[kind]) for kind, start in STARTS.items()]
    yield verdict_of(replay(folder, THREE_DAYS, planted(plants, habits)), THREE_DAYS)
    shutil.rmtree(folder)


@pytest.mark.parametrize("kind", TROUBLES)
def test_ten_minutes_of_three_days(three_days, kind):
    assert kinds(three_days) == set(TROUBLES)
    finding = finding_of(three_days, kind)
    assert edges(finding) == pytest.approx([STARTS[kind], STARTS[kind] + TEN_MINUTES], abs=BLUR_SECONDS)
    assert finding.summary.endswith(("for 10 min.", "for 11 min."))


def test_the_details_come_from_the_episodes_own_samples(three_days):
    assert finding_of(three_days, "gpu_throttled").evidence["clock"] == "900 MHz of a possible 1980, at 91 °C"
    assert finding_of(three_days, "gpu_starved").evidence["instead"].endswith("CPU cores busy.")
    assert f"most often in pid {TOP_PID}" in finding_of(three_days, "disk_wait").evidence["state"]
    assert "GiB of 512 GiB was available" in finding_of(three_days, "host_memory_pressure").evidence["host"]
    assert three_days.suggested.cpus == 11


def test_repeats_are_one_finding_that_says_how_often_and_how_long(tmp_path):
    """Every two hours, each trouble takes its turn for ten minutes."""

    def phase_at(time):
        turn, into = divmod((time - 1) % (2 * HOUR), 20 * MINUTE)
        return list(TROUBLES.values())[turn] if into >= TEN_MINUTES else HEALTHY

    verdict = verdict_of(replay(tmp_path, THREE_DAYS, phase_at), THREE_DAYS)
    assert [finding.kind for finding in verdict.findings if len(finding.episodes) != 36] == []
    assert sorted(finding.kind for finding in verdict.findings) == sorted(TROUBLES)
    for finding in verdict.findings:
        assert finding.summary.endswith(
            (" 6 h 0 min in all, in 36 episodes.", " 5 h 54 min in all, in 36 episodes.")
        )
        assert "The longest lasted 10 min" in finding.evidence["when"]


@pytest.mark.parametrize("kind", ["cpu_throttled", "gpu_throttled"])
def test_a_trouble_that_keeps_coming_back_counts_though_each_visit_is_short(tmp_path, kind):
    plants = [(start, start + 2 * MINUTE, TROUBLES[kind]) for start in (600, 900, 1200)]
    [finding] = verdict_of(replay(tmp_path, HOUR, planted(plants)), HOUR).findings
    assert edges(finding) == [600, 720, 900, 1020, 1200, 1320]


def test_a_long_episode_hides_no_short_one_after_it(tmp_path):
    plants = [(0, 1800, TROUBLES["gpu_throttled"]), (2400, 2940, TROUBLES["gpu_throttled"])]
    [finding] = verdict_of(replay(tmp_path, HOUR, planted(plants)), HOUR).findings
    assert (edges(finding), finding.start, finding.end) == ([1, 1800, 2400, 2940], 1, 1800)


def test_a_stall_beside_starved_gpus_is_no_part_of_that(tmp_path):
    plants = [(300, 2400, TROUBLES["stalled"]), (2400, 3000, Phase(cores=1, utilization=12))]
    verdict = verdict_of(replay(tmp_path, HOUR, planted(plants)), HOUR)
    assert [edges(finding) for finding in verdict.findings] == [[300, 2400], [2400, 3000]]


def test_a_minute_of_unbroken_disk_wait_counts_in_a_long_run(tmp_path):
    [finding] = verdict_of(
        replay(tmp_path, HOUR, planted([(1007, 1072, TROUBLES["disk_wait"])])), HOUR
    ).findings
    assert finding.summary == "The job waited for storage 100% of the time for 65 s."


@pytest.mark.parametrize("seconds", [HOUR, THREE_DAYS])
def test_a_silence_is_compared_with_every_earlier_one(tmp_path, seconds):
    spins = Phase(does_io=False, utilization=99)
    plants = [(1000, 1020, spins), (seconds - TEN_MINUTES, seconds, spins)]
    [finding] = verdict_of(
        replay(tmp_path, seconds, planted(plants), processes=1, gpus=1), seconds, -15
    ).findings
    assert finding.possible and edges(finding) == [seconds - TEN_MINUTES, seconds]
    assert finding.evidence["silence"].endswith("for more than 20 s.")


@pytest.mark.parametrize(("seconds", "full_for"), [(MINUTE, 20), (HOUR, 1210), (THREE_DAYS, 1210)])
def test_the_time_at_the_limit_is_exact(tmp_path, seconds, full_for):
    plants = [(seconds - full_for - 1, seconds, Phase(memory=LIMIT))]
    record = replay(tmp_path, seconds, planted(plants), processes=1, gpus=0)
    record.ends(seconds, 1)
    full = at_limit(NodeModel(StoredRun.open(tmp_path).recordings()[0]))
    assert (full.start, full.end) == (seconds - full_for, seconds)


def killed(folder, seconds, memory_at, last_seconds):
    """The sampler is at its fastest for the last seconds, as it is near a limit."""
    job = Replay(folder, INTERVALS[seconds], processes=1, gpus=0)
    job.play(seconds - last_seconds, lambda time: Phase(memory=memory_at(time)))
    for tenths in range(10 * (seconds - last_seconds) + 1, 10 * seconds):
        job.sample(tenths / 10, Phase(memory=memory_at(tenths / 10)))
    victim = {"pid": TOP_PID, "name": "python", "is_job": True, "resident": int(memory_at(seconds))}
    job.record.add(KernelOomKill(time=seconds, **victim, scope="cgroup", limit=LIMIT, with_group=False))
    return verdict_of(job.record, seconds, -9)


@pytest.mark.parametrize("seconds", INTERVALS)
def test_a_leak_under_a_sawtooth(tmp_path, seconds):
    def memory_at(time):
        tooth = seconds / 41.3 if seconds == MINUTE else 421
        return (
            0.3 * LIMIT + 0.3 * LIMIT * time / seconds + 0.35 * LIMIT * (1 - (seconds - time) % tooth / tooth)
        )

    verdict = killed(tmp_path, seconds, memory_at, 5)
    assert (verdict.cause, kinds(verdict)) == ("oom_kill", {"memory_growth"})


@pytest.mark.parametrize("seconds", INTERVALS)
def test_a_spike_has_its_start_though_the_samples_before_it_came_fast(tmp_path, seconds):
    rise_seconds = min(50, seconds // 6)

    def memory_at(time):
        return 40 * GIB + 80 * GIB * max(0, 1 - (seconds - time) / rise_seconds)

    verdict = killed(tmp_path, seconds, memory_at, min(seconds, 2 * MINUTE))
    assert (verdict.cause, kinds(verdict)) == ("oom_kill", set())
    node = NodeModel(StoredRun.open(tmp_path).recordings()[0])
    assert spike_before(node, fatal_kill(node)).seconds == pytest.approx(rise_seconds, abs=1)
