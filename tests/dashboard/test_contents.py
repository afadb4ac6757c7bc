"""What the log, the growth of a stretch and a report hold."""

import sys

import pytest

from tachograph.common.errors import TachoError
from tachograph.common.units import MIB
from tachograph.dashboard import flames
from tachograph.dashboard.log import read_log
from tachograph.dashboard.report import report_html
from tachograph.record.run import StoredRun
from tests.helpers.command import until
from tests.helpers.dashboard import Unstarted, run_folder
from tests.helpers.profile_jobs import finish, refusal, snapshot_with, start, step
from tests.helpers.records import Record

SECRET = "hf_verySecretToken"


def texts(record, **options):
    log = read_log(StoredRun.open(record.run_folder).recordings(), None, **options)
    return [line.text for line in log.lines], log.has_earlier


def test_the_log_reads_as_it_did_in_a_terminal(tacho):
    record = Record(run_folder(tacho, "talker"))
    record.prints(1, "one li", stream=1)
    for percent in (10, 50, 100):
        record.prints(2, f"\r{percent}%")
    record.prints(3, "ne\r\n\x1b[31mRed\x1b[0m Ünit (a.*b)\n\n", stream=1)
    record.prints(4, "\nunfinished")
    assert texts(record) == (["one line", "Red Ünit (a.*b)", "", "100%", "unfinished"], False)
    assert texts(record, search="red ünit (a.*") == (["Red Ünit (a.*b)"], False)
    assert texts(record, last=4, limit=2) == (["", "100%"], True)


def test_the_log_splits_an_endless_line_and_says_what_is_missing(tacho):
    record = Record(run_folder(tacho, "talker"))
    record.prints(1, "x" * 40_000)
    record._printed += 123
    record.prints(2, "after\n")
    *pieces, note, after = texts(record)[0]
    assert ("".join(pieces), len(pieces)) == ("x" * 40_000, 3)
    assert (note, after) == ("123 bytes of output were not kept here", "after")


def test_growth_is_that_of_the_stretch_and_of_its_node(tacho):
    code = """
        import os
        def early(): return b"e" * (64 << 20)
        def late(): return b"l" * (96 << 20)
        first = early()
        print("ready", flush=True)
        input()
        second = late()
        input()
        os._exit(0)  # or a last snapshot could see Python free both
    """
    job = start(tacho, code)
    between = snapshot_with(tacho, "early", 60).time
    step(job)
    snapshot_with(tacho, "late", 60)
    assert finish(job) == 0
    [real] = tacho.recordings()
    run = StoredRun.open(real.folder.parents[1])
    Record(run.folder, "first", real.started_at - 1000)

    def grown(start, end):
        return flames.growth(run, run.recordings(), real.folder.name, 1000 + start, 1000 + end).lines

    assert "in early" in grown(0, between + 0.001)[0].place
    later = [line.place.rpartition(" ")[2] for line in grown(between + 0.001, 9999) if line.bytes > 8 * MIB]
    assert later == ["late"]
    with pytest.raises(TachoError, match="select a longer one"):
        grown(between + 0.001, between + 0.002)


def test_growth_names_a_worker_that_ended_within_the_stretch(tacho):
    code = """
        import os
        def work(): return b"w" * (48 << 20)
        print("ready", flush=True)
        input()
        if not os.fork():
            kept = work()
            input()
            os._exit(3)
        os.wait()
        later = b"l" * (96 << 20)  # a new high, which brings a snapshot
        input()
    """
    job = start(tacho, code)
    step(job)
    snapshot = snapshot_with(tacho, "work", 40)
    pid = until(lambda: tacho.recordings()[0].processes.get(1)).pid
    step(job)
    until(lambda: any(process.ended for process in tacho.recordings()[0].processes.values()))
    until(lambda: not tacho.recordings()[0].heap.last().is_alive(pid))
    assert finish(job) == 0
    run = StoredRun.open(tacho.recordings()[0].folder.parents[1])

    def left_out(end):
        return [it for it in flames.growth(run, run.recordings(), None, 0, end).remarks if "Not shown" in it]

    [remark] = left_out(9999)
    assert f"pid {pid}, " in remark and "MiB of that at" in remark and remark.endswith("in work.")
    assert not left_out(snapshot.time + 0.001)


def assert_only_logs_tell(record, cause):
    run = StoredRun.open(record.run_folder)
    verdict = record.verdict()
    assert (verdict.cause, SECRET in repr(verdict)) == (cause, True)
    assert (SECRET in report_html(run, logs=False)) is False  # or pytest would print the whole page


@pytest.mark.parametrize(
    ("cause", "status", "error"),
    [
        ("error", 1, "ValueError:"),
        ("crash", -6, "RuntimeError:"),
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
    assert_only_logs_tell(record, cause)


def test_nor_does_a_node_that_did_not_start_beside_one_that_waits(tacho):
    folder = run_folder(tacho, "pair")
    Unstarted(folder, "a").event(1, "pending", text="no node fits")
    failed = Unstarted(folder, "b")
    failed.event(1, "start_failed", reason=f"cannot start './{SECRET}'.")
    assert_only_logs_tell(failed, "running")


@pytest.mark.parametrize(
    "command", [[sys.executable, "-c", f"print('{SECRET}'); raise ValueError('{SECRET}')"], [f"./{SECRET}"]]
)
def test_a_report_without_logs_has_no_output_and_no_command_line(tacho, command):
    tacho.run(command)
    assert SECRET in tacho.why()["summary"] + tacho.why()["evidence"].get("error", "")
    assert SECRET in report_html(StoredRun.open(tacho.recordings()[0].folder.parents[1]))
    page = tacho("report", "--no-logs", "-o", "-").stdout
    assert (SECRET in page, f'"cause":"{tacho.why()["cause"]}"' in page) == (False, True)


def test_a_report_that_cannot_be_written_is_refused(tacho):
    Record(run_folder(tacho, "done")).ends(1, 0)
    assert "give -o a file" in refusal(tacho, "report", "-o", "no/such/folder.html")
