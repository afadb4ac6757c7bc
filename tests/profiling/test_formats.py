"""The flame graph in a real browser, and the pprof file in the real pprof."""

import re
import subprocess

import pytest
from playwright.sync_api import expect

from tachograph.profiling.flame_graph import as_html
from tachograph.profiling.pprof import as_pprof
from tachograph.profiling.report import ProfileReport
from tachograph.record.frames import Frame
from tests.helpers import needs
from tests.helpers.profiles import LOAD, PROFILE, STEP, holding, part
from tests.rigs.browser import chromium, new_page

MARKUP = "</script><!--<img src=x onerror=\"document.title='run'\">$style é"


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def page(browser):
    with new_page(browser) as opened:
        yield opened


def show(page, profile, folder):
    (folder / "flame.html").write_text(as_html(profile), "utf-8")
    page.goto((folder / "flame.html").as_uri())
    expect(bars(page, "all")).to_contain_text("all")


def bars(page, start):
    return page.locator(".graph button", has_text=re.compile(f"^{start}"))


def widths(page, start):
    return bars(page, start).evaluate_all("bars => bars.map(bar => parseFloat(bar.style.width))")


def test_zoom_search_and_source(page, tmp_path):
    show(page, PROFILE, tmp_path)
    assert sorted(widths(page, "load")) == [10, 50]
    page.get_by_label("By process").uncheck()
    assert (widths(page, "load"), widths(page, "step")) == ([60], [30])

    bars(page, "load").click()
    assert (widths(page, "ones"), widths(page, "step")) == ([100], [])
    expect(page.locator(".detail code")).to_have_text(LOAD.source)
    page.keyboard.press("ArrowUp")
    expect(bars(page, "<module>")).to_be_focused()
    page.keyboard.press("Escape")
    assert widths(page, "step") == [30]

    page.get_by_role("searchbox").fill("ONES")  # in a function, and in its caller's source
    expect(page.locator(".graph .match")).to_have_count(2)
    expect(page.locator(".matched")).to_have_text("600 MiB matches (60.0%)")
    page.locator(".lines tr", has_text="step").click()
    expect(page.locator(".matched")).to_have_text("300 MiB matches (30.0%)")

    page.get_by_label("Only my code").check()
    assert widths(page, "ones") == []
    assert (widths(page, "polars.so"), widths(page, "bystander")) == ([10], [])

    page.get_by_label("Table only").check()
    expect(page.locator(".graph")).to_be_hidden()
    expect(page.locator(".lines tbody code")).to_have_text([STEP.source])
    assert [url for url in page.requests if not url.startswith("data:")] == [page.url]


def test_the_jobs_text_stays_text(page, tmp_path):
    frame = Frame(f"/{MARKUP}\udcff", 1, MARKUP, MARKUP, own=True)
    named = part(MARKUP, [holding(1, (frame,), 1, MARKUP)], {1: MARKUP})
    show(page, ProfileReport(MARKUP, "now", [named], notes=[MARKUP]), tmp_path)
    assert page.title() == f"Memory of {MARKUP}"
    expect(page.locator("img")).to_have_count(0)
    expect(page.locator(".lines code, .remarks p")).to_have_text([MARKUP, MARKUP])
    expect(page.locator(".graph button", has_text=MARKUP)).to_have_count(3)


@pytest.mark.parametrize("depth", [0, 5000])
def test_an_empty_profile_and_a_very_deep_one_are_drawn(page, tmp_path, depth):
    holdings = [holding(1, (STEP,) * depth, 1)] if depth else []
    show(page, ProfileReport(None, "now", [part("node", holdings, {})]), tmp_path)
    assert (widths(page, "all"), len(widths(page, "step"))) == ([100], depth)


def test_pprof_reads_sizes_lines_and_labels(tmp_path):
    (tmp_path / "heap.pb.gz").write_bytes(as_pprof(PROFILE))

    def top(*flags):
        command = [needs.rig("pprof"), "-top", "-lines", "-unit=MB", *flags, tmp_path / "heap.pb.gz"]
        done = subprocess.run(command, capture_output=True, text=True, check=True)
        assert done.stderr == ""
        rows = [row.split(None, 5) for row in done.stdout.partition("cum%\n")[2].splitlines()]
        return {row[5]: (row[0], row[3]) for row in rows}

    assert top() == {
        "ones /env/site-packages/numpy/numeric.py:200": ("600MB", "600MB"),
        "step /app/train.py:12": ("300MB", "300MB"),
        "polars.so (its own allocator)": ("100MB", "100MB"),
        "<module> /app/train.py:30": ("0", "900MB"),
        "load /app/data.py:8": ("0", "600MB"),
    }
    assert top("-tagfocus=process=worker")["load /app/data.py:8"] == ("0", "100MB")
