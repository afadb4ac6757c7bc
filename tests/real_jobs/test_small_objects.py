"""Leaks of objects that the interpreter cuts from its own arenas, beside a line that only borrows some."""

from tests.helpers.real_jobs import blamed, marked, script


def test_the_line_that_keeps_them_is_blamed_and_not_the_one_that_needed_the_arenas(jobs):
    jobs.check_killed(script("event_log.py", "strings"), "200Mi", marked("event_log.py", "keeps strings"))


def test_a_line_whose_tuples_were_passed_on_through_a_free_list_is_not_blamed(jobs):
    verdict = jobs.verdict(script("event_log.py", "tuples"), "200Mi")
    assert verdict["cause"] == "oom_kill"
    assert set(blamed(verdict)) <= {marked("event_log.py", "keeps tuples")}
    assert "{}:{}".format(*marked("event_log.py", "frees tuples")) in verdict["evidence"]["objects"]
