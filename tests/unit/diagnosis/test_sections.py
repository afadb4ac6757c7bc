"""A verdict's rows, which views lay out by their fields."""

from tachograph.cli import verdict_text
from tachograph.common.units import GIB
from tachograph.diagnosis.diagnose import diagnosis_of
from tachograph.diagnosis.sections import Role
from tachograph.record.events import KernelOomKill, Unobserved
from tachograph.record.run import StoredRun


def diagnosed(record, **options):
    run = StoredRun.open(record.run_folder)
    return diagnosis_of(run, run.recordings(), **options)


def test_the_growth_that_led_to_a_kill_is_told_once(record):
    for time in range(100):
        record.sample(time, GIB + time * 0.15 * GIB)
    record.add(
        KernelOomKill(
            time=100,
            pid=100,
            name="python",
            is_job=True,
            resident=16 * GIB,
            scope="cgroup",
            limit=16 * GIB,
            with_group=False,
        )
    )
    record.ends(100, -9)
    diagnosis = diagnosed(record)
    cause, _ = diagnosis.sections
    roles = {row.label: row.role for row in cause.rows}
    assert [finding.kind for finding in diagnosis.verdict.findings] == ["memory_growth"]
    assert (roles["Growth"], roles["Source"], roles["Next"]) == (Role.MAIN, Role.SUPPORTING, Role.ADVICE)
    assert {type(text) for text in diagnosis.verdict.evidence.values()} == {str}


def test_without_quotes_nothing_of_the_output_is_left(record):
    record.sample(0)
    record.raises(1, "ValueError: hunter2")
    record.ends(1, 1)
    assert "hunter2" in repr(diagnosed(record)) and "hunter2" not in repr(
        diagnosed(record, with_quotes=False)
    )


def test_the_line_after_a_good_run_tells_only_of_unread_gpus(record):
    record.add(Unobserved(subject="GPUs", reason="no NVIDIA driver"))
    record.add(Unobserved(subject="the kernel log", reason="it is closed to this user"))
    record.ends(1, 0)
    assert verdict_text.after_run(diagnosed(record)).endswith("1.0 s. Not recorded: GPUs (no NVIDIA driver).")
