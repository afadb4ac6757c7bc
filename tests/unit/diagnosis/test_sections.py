"""A verdict's rows, which views lay out by their fields."""

import pytest

from tachograph.cli import verdict_text
from tachograph.common.units import GIB
from tachograph.diagnosis.diagnose import diagnosis_of
from tachograph.diagnosis.sections import Role
from tachograph.record.events import KernelOomKill, Unobserved
from tachograph.record.frames import Frame
from tachograph.record.run import StoredRun
from tests.helpers.records import heap_of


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
    record.add(Unobserved(subject="GPUs", reason="it does not answer"))
    record.add(Unobserved(subject="the kernel log", reason="it is closed to this user"))
    record.ends(1, 0)
    assert verdict_text.after_run(diagnosed(record)).endswith(
        "1.0 s. Not recorded: GPUs (it does not answer)."
    )


def test_a_machine_without_gpus_has_none_unseen(record):
    record.add(Unobserved(subject="GPUs", reason="no NVIDIA driver"))
    assert record.ends(1, 1).unseen == []
    assert "GPU" not in verdict_text.after_run(diagnosed(record))


@pytest.mark.parametrize(
    ("status", "is_import", "memory", "is_told"),
    [(0, False, GIB, True), (0, True, GIB, False), (1, False, GIB, False), (1, False, 15 * GIB, True)],
    ids=["healthy", "an import", "an error", "an error near the limit"],
)
def test_the_largest_holder_is_told_only_where_it_may_matter(record, status, is_import, memory, is_told):
    heap = heap_of({"load": memory})
    importing = (Frame("/venv/lib/python3.12/site-packages/torch/__init__.py", 1, "<module>"),)
    [site] = heap.sites
    heap = heap._replace(sites=(site._replace(stack=(importing if is_import else ()) + site.stack),))
    record.sample(0, memory)
    record.snapshot(0, heap, memory, 0)
    record.raises(1, "KeyError: 'labels'")
    record.ends(1, status)
    assert ("train.py:1 in load" in verdict_text.in_full(diagnosed(record))) == is_told
