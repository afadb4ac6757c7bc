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
