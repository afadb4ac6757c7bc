"""What a report leaves out, and when it is refused."""

import pytest

from tachograph.dashboard.report import report_html
from tachograph.record.events import PodPending, StartFailed
from tachograph.record.run import StoredRun
from tests.helpers.dashboard import Unstarted, run_folder
from tests.helpers.profile_jobs import refusal
from tests.helpers.records import Record

SECRET = "hf_verySecretToken"


def assert_secret_is_left_out(record, cause):
    run = StoredRun.open(record.run_folder)
    verdict = record.verdict()
    assert (verdict.cause, SECRET in repr(verdict)) == (cause, True)
    assert (SECRET in report_html(run, logs=False)) is False  # or pytest would print the whole page


@pytest.mark.parametrize(
    ("cause", "status", "error"),
    [
        ("error", 1, "ValueError:"),
        ("cuda_oom", 1, "RuntimeError: CUDA out of memory"),
        ("gpu_fault", 1, "RuntimeError: CUDA error: uncorrectable ECC error"),
        ("disk_full", 1, "OSError: [Errno 28] No space left on device:"),
        ("shm_full", 1, "RuntimeError: /dev/shm: No space left on device:"),
        ("fd_limit", 1, "OSError: [Errno 24] Too many open files:"),
        ("oom_kill", 1, "OutOfMemoryError: Task was killed due to the node running low on memory."),
    ],
)
def test_no_rule_brings_the_output_into_a_report_without_logs(tacho, cause, status, error):
    record = Record(run_folder(tacho, "failed"))
    record.sample(1)
    frame = f'  File "/work/{SECRET}.py", line 1, in <module>'
    record.prints(2, f"Traceback (most recent call last):\n{frame}\n{error} {SECRET}\n")
    record.ends(2, status)
    assert_secret_is_left_out(record, cause)


def test_nor_do_the_last_words_of_an_abort(tacho):
    record = Record(run_folder(tacho, "failed"))
    record.sample(1)
    record.prints(2, f"terminate called after throwing an instance of 'c10::Error'\n  what():  {SECRET}\n")
    record.ends(2, -6)
    assert_secret_is_left_out(record, "crash")


def test_a_report_without_logs_omits_a_failed_start_beside_a_waiting_node(tacho):
    folder = run_folder(tacho, "pair")
    Unstarted(folder, "a").add(PodPending(time=1, text="no node fits"))
    failed = Unstarted(folder, "b")
    failed.add(StartFailed(time=1, reason=f"cannot start './{SECRET}'."))
    assert_secret_is_left_out(failed, "running")


def test_a_report_that_cannot_be_written_is_refused(tacho):
    Record(run_folder(tacho, "done")).ends(1, 0)
    assert "give -o a file" in refusal(tacho, "report", "-o", "no/such/folder.html")
