"""What the log, the growth of a stretch and a report hold."""

import sys

import pytest

from tachograph.dashboard import flames
from tachograph.dashboard.log import read_log
from tachograph.errors import TachoError
from tachograph.record.run import Run
from tachograph.units import MIB
from tests.dashboard.rig import run_folder
from tests.profiling.rig import finish, refusal, start
from tests.records import Record
from tests.rigs.command import until

SECRET = "hf_verySecretToken"


def texts(record, **options):
    log = read_log(Run.open(record.run_folder).recordings(), None, **options)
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
        def early(): return b"e" * (64 << 20)
        def late(): return b"l" * (96 << 20)
        first = early()
        print("ready", flush=True)
        input()
        second = late()
        input()
    """

    def snapshot_with(function):
        state = tacho.recordings()[0].heap.last()
        sizes = [held.size for held in state.holdings if held.stack and held.stack[0].function == function]
        return sum(sizes) > 60 * MIB and state.time

    job = start(tacho, code)
    between = until(lambda: snapshot_with("early"))
    print(file=job.stdin, flush=True)
    until(lambda: snapshot_with("late"))
    assert finish(job) == 0
    [real] = tacho.recordings()
    run = Run.open(real.folder.parents[1])
    Record(run.folder, "first", real.started_at - 1000)

    def grown(start, end):
        return flames.growth(run, run.recordings(), real.folder.name, 1000 + start, 1000 + end).lines

    assert "in early" in grown(0, between + 0.001)[0].place
    later = [line.place.rpartition(" ")[2] for line in grown(between + 0.001, 9999) if line.bytes > 8 * MIB]
    assert later == ["late"]
    with pytest.raises(TachoError, match="select a longer one"):
        grown(between + 0.001, between + 0.002)


@pytest.mark.parametrize(
    "command", [[sys.executable, "-c", f"print('{SECRET}'); raise ValueError('{SECRET}')"], [f"./{SECRET}"]]
)
def test_a_report_without_logs_has_no_output_and_no_command_line(tacho, command):
    tacho.run(command)
    assert SECRET in tacho.why()["summary"] + tacho.why()["evidence"].get("error", "")
    assert SECRET in tacho("report", "-o", "-").stdout
    assert tacho("report", "--no-logs", "-o", "run.html").returncode == 0
    page = (tacho.folder / "run.html").read_text("utf-8")
    assert (SECRET in page, f'"cause":"{tacho.why()["cause"]}"' in page) == (False, True)


def test_a_report_that_cannot_be_written_is_refused(tacho):
    Record(run_folder(tacho, "done")).ends(1, 0)
    assert "give -o another file" in refusal(tacho, "report", "-o", "no/such/folder.html")
