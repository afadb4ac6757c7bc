"""Where the job waits for a core, or samples are late or missing, a verdict says nothing false."""

import pytest

from tachograph.common.units import HOUR, MINUTE
from tests.helpers.command import kinds
from tests.helpers.replays import HEALTHY, HOST_CORES, TROUBLES, Phase, Replay, planted

QUIET = Phase(does_io=False, utilization=0)
CROWDED = QUIET._replace(host_cores_busy=HOST_CORES)


def fails_after(folder, seconds, phase):
    return Replay(folder).play(30 + seconds, planted([(30, HOUR, phase)])).record.ends(30 + seconds, 1)


@pytest.mark.parametrize("seconds", [15, 10 * MINUTE])
@pytest.mark.parametrize(
    "phase",
    [
        CROWDED._replace(cores=0.012),
        CROWDED._replace(cores=0),  # as under `nice`
        CROWDED._replace(cores=0.015, state="S"),  # the work is in a second thread
    ],
)
def test_a_job_that_waits_for_a_core_is_not_stalled(tmp_path, seconds, phase):
    assert "stalled" not in kinds(fails_after(tmp_path, seconds, phase))


def test_a_job_whose_own_core_is_taken_is_stalled_only_after_minutes_with_no_cpu(tmp_path):
    pinned = QUIET._replace(cores=0)
    assert "stalled" not in kinds(fails_after(tmp_path / "short", 15, pinned))
    [finding] = fails_after(tmp_path / "long", 10 * MINUTE, pinned).findings
    assert "ready to run but got no CPU" in finding.evidence["stall"]


def test_a_silence_that_is_long_only_while_it_waits_for_a_core_is_no_spin(tmp_path):
    assert "stalled" not in kinds(fails_after(tmp_path / "slow", 40, CROWDED._replace(cores=0.08)))
    assert "stalled" not in kinds(fails_after(tmp_path / "pinned", 40, QUIET._replace(cores=0.08)))
    assert "stalled" in kinds(fails_after(tmp_path / "long", 200, CROWDED._replace(cores=0.08)))
    assert "stalled" in kinds(fails_after(tmp_path / "alone", 40, QUIET._replace(cores=1)))


def test_a_job_that_sleeps_on_a_busy_machine_is_still_stalled(tmp_path):
    [finding] = fails_after(tmp_path, 10, CROWDED._replace(cores=0.002, state="S")).findings
    assert (finding.kind, finding.possible) == ("stalled", False)


@pytest.mark.parametrize("gap_seconds", [40, 20 * MINUTE])
@pytest.mark.parametrize("kind", sorted(TROUBLES.keys() - {"cpu_throttled"}))  # which the kernel counts
def test_a_gap_in_the_samples_is_no_episode(tmp_path, kind, gap_seconds):
    job = Replay(tmp_path).play(20, lambda time: HEALTHY)
    job.sample(20 + gap_seconds, TROUBLES[kind])
    assert job.record.ends(20 + gap_seconds, 1).findings == []


@pytest.mark.parametrize("kind", sorted(TROUBLES.keys() - {"cpu_throttled"}))
def test_an_episode_does_not_reach_across_a_gap(tmp_path, kind):
    job = Replay(tmp_path).play(900, planted([(300, 900, TROUBLES[kind])]))
    job.sample(HOUR, TROUBLES[kind])
    job.play(HOUR + 900, planted([(0, HOUR + 600, TROUBLES[kind])]))
    [finding] = job.record.ends(HOUR + 900, 0).findings
    assert [(round(it.start, -1), it.end) for it in finding.episodes] == [(300, 900), (HOUR, HOUR + 600)]


@pytest.mark.parametrize("kind", TROUBLES)
def test_samples_that_are_all_late_still_show_an_episode(tmp_path, kind):
    job, phase_at = Replay(tmp_path), planted([(1000, 1600, TROUBLES[kind])])
    while job.time < HOUR:
        time = job.time + (1.1, 2.3, 6.2, 1.4)[int(job.time) % 4]
        job.sample(time, phase_at(time))
    [finding] = job.record.ends(job.time, 0).findings
    assert (finding.kind, finding.start, finding.end) == (
        kind,
        *(pytest.approx(it, abs=35) for it in (1000, 1600)),
    )


def test_a_short_pause_of_job_and_recorder_together_is_no_stall(tmp_path):
    job = Replay(tmp_path).play(20, lambda time: HEALTHY)
    job.sample(27, TROUBLES["stalled"])
    assert job.record.ends(27, 1).findings == []


def test_a_wait_after_the_error_did_not_lead_up_to_it(tmp_path):
    job = Replay(tmp_path, gpus=0).play(40, planted([(30, 40, TROUBLES["stalled"])]))
    job.record.raises(30, "KeyError: 'label'")
    assert job.record.ends(40, 1).findings == []
