"""A profile or stacks on their way from a target, which may run an earlier release's code."""

import json

from tachograph.analysis.profile.model import Account, Profile, ProfileKind
from tachograph.profiling import table
from tachograph.profiling.report import ProfileReport, ReportPart
from tachograph.profiling.stacks import Dump
from tachograph.record.frames import Frame, ThreadStack
from tachograph.record.heap import StackTotal

FRAME = Frame("/app/train.py", 7, "step", "loss = model(batch)", own=True)


def sent(answer):
    return json.loads(json.dumps(answer))


def test_the_first_release_s_profile_is_read():
    holding = [5, [list(FRAME)], "libc.so.6", False, 900, 700, None, 0, True]
    part = {"node": "a", "holdings": [holding], "labels": {"5": "pid 5"}, "time": 2.5, "since": None}
    answer = {"run": "calm-otter", "view": "now", "seconds": None, "is_exact": False, "notes": []}
    report = ProfileReport.from_answer(answer | {"parts": [part | {"account": [1000, 50, 20, 230]}]})
    assert (report.kind, report.total, report.time) == (ProfileKind.HOST_MEMORY, 700, 2.5)
    assert report.account == {"memory": 1000, "unlisted": 50, "retained": 20, "unexplained": 230}
    assert report.lines[0][0].frame == FRAME


def test_a_profile_keeps_its_kind_and_device():
    entries, account = [StackTotal(5, (FRAME,), None, False, 900, 700)], Account(1000, is_known=True)
    profile = Profile("a", entries, 2.5, kind=ProfileKind.GPU_MEMORY, device="GPU-1", account=account)
    report = ProfileReport("calm-otter", "now", [ReportPart(profile, {5: "pid 5"})])
    assert ProfileReport.from_answer(sent(report.as_answer())) == report


def test_amounts_are_shown_in_the_unit_of_their_kind():
    entries = [StackTotal(5, (FRAME,), None, False, 3 * 10**9, 3 * 10**9)]
    for kind, shown in ((ProfileKind.TIME, "3.0 s"), (ProfileKind.HOST_MEMORY, "2.8 GiB")):
        report = ProfileReport(None, "end", [ReportPart(Profile("a", entries, kind=kind), {})])
        assert f"{shown}   100%  /app/train.py:7 in step" in "\n".join(table.as_lines(report))


def test_stacks_travel_as_the_first_release_sent_them():
    dump = Dump("a", 5, "pid 5", None, [ThreadStack("MainThread", (FRAME,))])
    answer = sent(dump.as_answer())
    then = {"name": "MainThread", "stack": [list(FRAME)]}
    assert answer["threads"][0].items() >= then.items()
    assert Dump.from_answer(answer) == Dump.from_answer(answer | {"threads": [then]}) == dump
