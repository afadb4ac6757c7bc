"""What the growth of a stretch and a report hold, for real jobs."""

import sys

import pytest

from tachograph.common.errors import TachoError
from tachograph.common.units import MIB
from tachograph.dashboard import flames
from tachograph.dashboard.report import report_html
from tachograph.record.run import StoredRun
from tests.helpers.command import until
from tests.helpers.profile_jobs import finish, snapshot_with, start, step
from tests.helpers.records import Record

SECRET = "hf_verySecretToken"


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


@pytest.mark.parametrize(
    "command", [[sys.executable, "-c", f"print('{SECRET}'); raise ValueError('{SECRET}')"], [f"./{SECRET}"]]
)
def test_a_report_without_logs_has_no_output_and_no_command_line(tacho, command):
    tacho.run(command)
    assert SECRET in tacho.why()["summary"] + tacho.why()["evidence"].get("error", "")
    assert SECRET in report_html(StoredRun.open(tacho.recordings()[0].folder.parents[1]))
    page = tacho("report", "--no-logs", "-o", "-").stdout
    assert (SECRET in page, f'"cause":"{tacho.why()["cause"]}"' in page) == (False, True)
