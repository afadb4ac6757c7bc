"""A node's output as lines."""

from tachograph.dashboard.log import read_log
from tachograph.record.run import StoredRun
from tests.helpers.dashboard import run_folder
from tests.helpers.records import Record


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


def test_nested_bars_are_redrawn_in_place_and_no_text_is_lost_to_search(tacho):
    record = Record(run_folder(tacho, "talker"))
    record.prints(1, "before\n")
    for step in range(300):
        for part in (f"\repoch {step}", "Error: bad shard", f"\repoch {step}.\n\rbatch {step}\x1b", "[A"):
            record.prints(2, part)
    record.prints(3, "\n\nafter\n")
    assert texts(record) == (["before", "epoch 299.", "batch 299", "after"], False)
    log = read_log(StoredRun.open(record.run_folder).recordings(), None, "bad shard")
    assert (log.matches, log.lines[0].overwritten[-1]) == (300, "epoch 299Error: bad shard")


def test_messages_that_a_bar_puts_on_one_row_are_each_counted(tacho):
    record = Record(run_folder(tacho, "talker"))
    record.prints(1, "bad shard 1\n\rbatch 1\x1b[Abad shard 2\n")
    log = read_log(StoredRun.open(record.run_folder).recordings(), None, "bad shard")
    assert (log.matches, len(log.lines)) == (2, 1)
