"""Searching, comparing and keeping one's place, in Chromium."""

import re

import pytest
from playwright.sync_api import expect

from tachograph.record.events import GpuFound, XidReported
from tachograph.record.tables import Gpu
from tests.helpers import stored
from tests.helpers.command import until
from tests.helpers.dashboard import Unstarted, run_folder
from tests.helpers.dashboard_page import drag, drawn, point_at, row_of, view_of
from tests.helpers.generated_ranks import COMPUTING, LOADING, TimedJob
from tests.helpers.records import Record


def addresses(server, run):
    assert server.tacho("report", run, "-o", f"{run}.html").returncode == 0
    return f"{server.address}#run={run}&", (server.tacho.folder / f"{run}.html").as_uri() + "#"


def test_the_logs_search_finds_what_a_bar_wrote_over_and_steps_between_matches(page, server):
    record = Record(run_folder(server.tacho, "talker"))
    for step in range(1200):
        record.prints(1, f"\r{step}% bad shard" + ("" if step % 100 == 0 else "\n") + "\rfine\n")
    record.ends(2, 0)
    for address in addresses(server, "talker"):
        page.goto(f"{address}tab=log")
        page.get_by_role("searchbox").press_sequentially("bad shard")
        expect(page.get_by_role("status").last).to_contain_text("1,200 matches")
        page.locator(".log .line", has_text="1100% bad shard").get_by_role("button").click()
        expect(page.locator(".chosen")).to_contain_text("(then written over)fine")
        page.get_by_role("button", name="Next match").click()
        expect(page.locator(".chosen .text")).to_have_text("1101% bad shard")
        expect(page.get_by_role("searchbox")).to_have_value("bad shard")


def test_the_blamed_node_is_first_and_stays_open(page, server):
    folder = run_folder(server.tacho, "wide")
    for index, name in enumerate("abcdef"):
        record = Record(folder, name)
        for key in range(3):
            record.add(GpuFound(time=0, id=key, uuid=f"GPU-{name}{key}", name="Generated H100"))
        for time in range(60):
            record.sample(time, more={Gpu: dict.fromkeys(range(3), Gpu(10 if name == "b" else 90))})
        error = "ValueError: bad" if name == "f" else "RuntimeError: Connection closed by peer"
        record.prints(
            58 if name == "f" else 59,
            f'Traceback (most recent call last):\n  File "a.py", line 1, in f\n{error}\n',
        )
        record.ends(60 + index / 10, 1)
    for address in addresses(server, "wide"):
        page.goto(address)
        expect(page.locator(".strip strong")).to_contain_text(["f", "b"])
        expect(page.locator(".reason", has_text="exited")).to_have_count(1)
        page.get_by_role("button", name="Zoom in").click()
        expect(page.locator(".node-name")).to_have_text("f3 GPUs")
        page.locator(".heat").get_by_role("button", name=re.compile("^b")).click()
        expect(page.locator(".node-name")).to_have_text("b3 GPUs")
        expect(page.locator(".node-name")).to_be_in_viewport()
        page.goto(f"{address}tab=log")
        expect(page.locator(".log")).to_contain_text("ValueError: bad")


@pytest.fixture(scope="module")
def killed(server):
    return stored.unpack("case-worker_kill_then_recovery", server.tacho.home / "runs").name


def test_what_grew_has_a_worker_that_was_killed_in_the_stretch(page, server, killed):
    markers = server.answer(f"/{killed}/timeline")["markers"]
    kill = next(it["time"] for it in markers if it["kind"] == "kill")
    page.goto(f"{server.address}#run={killed}&grew={kill / 2},{kill + 0.5}")
    expect(page.locator(".drawer .largest")).to_contain_text(re.compile(r"\d\d+ MiB of it at"))
    expect(page.locator(".marker.finding").first).to_have_text(
        re.compile("^(Worker's OOM kill|Memory growth|)$")
    )
    page.goto(f"{server.address}#run={killed}&tab=processes")
    expect(page.locator(".killed")).to_contain_text("resident, which includes pages shared")


def test_the_list_is_searched_by_verdict_and_exit_code(page, server):
    stored.unpack("case-late_leak", server.tacho.home / "runs")
    page.set_viewport_size({"width": 1280, "height": 800})
    for search in ("out of memory", "137"):
        page.goto(f"{server.address}#search={search}")
        expect(page.get_by_role("link", name="case-late_leak")).to_be_visible()
    assert len({it.bounding_box()["height"] for it in page.locator(".runs th button").all()}) == 1


def test_a_narrow_window_keeps_every_column_and_each_ranks_number_in_sight(page, server):
    for name in ("case-uneven_batches", "kubernetes-three-nodes", "torchrun-leak-in-rank"):
        stored.unpack(name, server.tacho.home / "runs")
    page.set_viewport_size({"width": 1024, "height": 800})
    page.goto(server.address)
    expect(page.get_by_role("link", name="case-uneven_batches")).to_be_visible()
    assert page.locator(".runs").evaluate("it => it.scrollWidth <= it.clientWidth")
    page.get_by_role("link", name="torchrun-leak-in-rank").click()
    names = row_of(page, "Memory by process").locator(".entry .name")
    expect(names.filter(has_text=re.compile("^rank [01], pid "))).to_have_count(2)


def test_the_label_of_a_marker_near_the_runs_end_is_whole(page, server):
    record = Record(run_folder(server.tacho, "ended"))
    record.add(GpuFound(time=0, id=0, uuid="GPU-0", name="Generated H100"))
    for time in range(60):
        record.sample(time)
    record.add(XidReported(time=58.5, id=0, xid=79))
    record.ends(60, 0)
    page.goto(f"{server.address}#run=ended")
    expect(page.locator("button.flag", has_text="Xid 79")).to_be_in_viewport(ratio=0.95)


def test_back_undoes_a_zoom_and_live_updates_keep_the_cursor_and_a_selection(page, server):
    record = Unstarted(run_folder(server.tacho, "growing"))
    record.starts(0)
    for time in range(50):
        record.sample(time)
    page.goto(f"{server.address}#run=growing")
    expect(page.locator(".figures")).to_be_visible()
    host = row_of(page, "Host memory")
    drag(page, host, 0.2, 0.6)
    page.go_back()
    until(lambda: "zoom" not in view_of(page))
    expect(page.locator(".figures")).to_be_visible()
    assert drawn(host, "layout.xaxis.range") == [0, 49]

    point_at(page, host, 0.5)
    place = page.locator(".cursor").bounding_box()["x"]
    for time in range(50, 100):
        record.sample(time)
    until(lambda: drawn(host, "layout.xaxis.range[1]") == 99, 60)
    assert page.locator(".cursor").bounding_box()["x"] == pytest.approx(place, abs=2)

    page.locator(".verdict h2").select_text()
    record.sample(100)
    expect(page.locator(".when-paused")).to_be_visible()
    assert "Running for" in page.evaluate("String(getSelection())")
    record.ends(101, 0)
    page.evaluate("getSelection().empty()")
    expect(page.locator(".badge")).to_have_text("Finished")


def test_two_runs_are_compared_in_a_differential_flame_graph(page, server):
    for run, loading in (("monday", 0.1), ("tuesday", 0.4)):
        job = TimedJob(run_folder(server.tacho, run), 600, ranks=2)
        job.play(600, {rank: [(0.1, COMPUTING), (loading, LOADING)] for rank in range(2)}, 0.1 + loading)
        job.end()
    page.goto(f"{server.address}#run=tuesday&tab=compare&with=monday")
    expect(page.locator(".compare h2")).to_have_text("train.py:39 in main takes more time than before.")
    expect(page.locator(".graph .more").last).to_contain_text("train.py:39")
    expect(page.locator(".graph .same").first).to_be_visible()
