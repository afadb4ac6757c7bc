"""Ranks' lanes, the step rate and where the time went, in Chromium."""

from playwright.sync_api import expect

from tests.helpers.dashboard import run_folder
from tests.helpers.dashboard_page import drag, drawn, point_at, row_of
from tests.helpers.generated_ranks import ALL_REDUCE, COMPUTING, LOADING, TimedJob


def held_up_by_rank_2(tacho, name):
    job = TimedJob(run_folder(tacho, name), 1800, ranks=3)
    job.play(900, dict.fromkeys(range(3), COMPUTING), 0.1)
    waits, loads = ([(0.1, COMPUTING), (0.4, it)] for it in (ALL_REDUCE, LOADING))
    job.play(1800, {0: waits, 1: waits, 2: loads}, 0.5)
    job.end()


def test_lanes_steps_and_a_stretchs_time(page, server):
    held_up_by_rank_2(server.tacho, "uneven")
    page.goto(f"{server.address}#run=uneven")
    expect(page.locator(".figures")).to_be_visible()
    lanes, rate = page.locator(".rank"), row_of(page, "Steps a second")
    expect(lanes.locator("strong")).to_have_text(["Rank 0", "Rank 1", "Rank 2"])
    assert set(drawn(rate, "data.flatMap(it => it.y)")) >= {10, 2}
    point_at(page, lanes.last, 0.2)
    expect(lanes.locator(".faint")).to_have_text(["100% computing"] * 3)
    point_at(page, lanes.last, 0.8)
    expect(lanes.locator(".faint")).to_contain_text(["% peers", "% peers", "% data"])

    page.get_by_role("button", name="Drag to see where the time went").click()
    drag(page, lanes.last, 0.6, 0.9)
    drawer = page.get_by_role("complementary", name="Where the time went")
    expect(drawer.locator(".largest")).to_contain_text("min of it at /app/train.py:42 in main")
    drawer.get_by_role("button", name="What grew").click()
    expect(page.get_by_role("alert")).to_contain_text("heap of uneven was not sampled")


def test_a_report_has_the_lanes_and_a_findings_time(page, server):
    held_up_by_rank_2(server.tacho, "sent")
    assert server.tacho("report", "sent", "-o", "sent.html").returncode == 0
    page.goto((server.tacho.folder / "sent.html").as_uri())
    expect(page.locator(".rank")).to_have_count(3)
    page.locator("button.band", has_text="straggler").click()
    expect(page.get_by_role("complementary", name="Where the time went")).to_contain_text("train.py:39")
