"""The dashboard in Chromium, on generated records."""

import re
import shutil

from playwright.sync_api import expect

import tachograph
from tachograph.common.units import GIB
from tachograph.record.events import GpuFound, GpuQueued, PodPending, ProcessNamed, XidReported
from tachograph.record.placement import Placement
from tachograph.record.tables import Gpu, Peaks
from tests.helpers.command import until
from tests.helpers.dashboard import GPU_WAIT, MARKUP, Server, Unstarted, run_folder
from tests.helpers.dashboard_page import drawn, point_at, row_of, stretch_of, view_of
from tests.helpers.long_records import gpu_node
from tests.helpers.records import Record


def test_gaps_peaks_markers_and_the_keyboard(page, server):
    record = Record(run_folder(server.tacho, "spiky"))
    record.add(GpuFound(time=0, id=0, uuid="GPU-0", name="Generated H100"))
    for time in (*range(2000), *range(3000, 5001)):
        gpu = Gpu(90, memory_used=60 * GIB, memory_total=80 * GIB)
        record.sample(time, 9 * GIB if time == 4321 else GIB, more={Gpu: {0: gpu}})
    record.add(XidReported(time=4000, id=0, xid=79))
    record.ends(5000, 0)
    page.goto(f"{server.address}#run=spiky")
    expect(page.locator(".figures")).to_be_visible()  # the rows move down for the verdict
    gpu, processes = row_of(page, "GPU 0"), row_of(page, "Memory by process")
    expect(gpu.locator(".ytick text, .y2tick text")).to_have_text(["0", "100%", "0", "80.0 GiB"])
    expect(processes.locator(".value")).to_have_text(["9.0 GiB"])
    times, values = drawn(processes, "data.flatMap(it => it.x)"), drawn(processes, "data.flatMap(it => it.y)")
    known = [(time, value) for time, value in zip(times, values) if value is not None]
    assert max(value for _, value in known) == 9 * GIB
    assert not [time for time, _ in known if 2010 < time < 2990]
    expect(page.locator(".gap")).to_have_count(1)

    point_at(page, processes, 0.2)
    expect(gpu.locator(".value")).to_have_text(["90%", "60.0 GiB"])
    point_at(page, processes, 0.5)
    expect(gpu.locator(".value")).to_have_text(["\N{EN DASH}"] * 2)

    page.keyboard.down("Control")
    page.mouse.wheel(0, -100)
    page.keyboard.up("Control")
    until(lambda: "zoom" in view_of(page))
    processes.locator(".chart").dblclick()
    assert "zoom" not in view_of(page)

    page.mouse.move(0, 0)
    timeline = page.get_by_role("group", name="Timeline")
    timeline.press("]")
    expect(page.locator(".marker-info")).to_contain_text("GPU 0 reported Xid 79")
    timeline.press("+")
    assert stretch_of(page, "zoom") == [2000, 4500]
    for key in ("Shift+ArrowRight", "Shift+ArrowRight", "Enter"):
        timeline.press(key)
    assert stretch_of(page, "grew") == [4000, 4100]
    expect(page.get_by_role("alert")).to_contain_text("heap of spiky was not sampled")
    page.keyboard.press("Escape")
    page.keyboard.press("0")
    assert view_of(page) == {"run": "spiky"}


def test_a_wait_in_the_queue_is_named_and_not_hatched(page, server):
    record = Unstarted(run_folder(server.tacho, "patient"))
    record.add(GpuQueued(time=0, **GPU_WAIT))
    record.starts(30)
    for time in range(30, 60):
        record.sample(time)
    record.ends(60, 0)
    page.goto(f"{server.address}#run=patient")
    expect(page.locator(".queue, .gap")).to_have_text(["queued"])


def test_many_gpus_open_as_a_heat_map_with_the_outlier_first(page, server):
    folder = run_folder(server.tacho, "wide")
    for node, utilization in (("a", 90), ("b", 90), ("slow", 20), ("d", 90)):
        gpu_node(folder, 120, node, processes=2, utilization=utilization)
    page.goto(f"{server.address}#run=wide")
    expect(page.locator(".heat h2")).to_contain_text("32 GPUs on 4 nodes")
    expect(page.locator(".strip strong").first).to_have_text("slow")
    assert drawn(page.locator(".strip").first, "data[0].type") == "heatmap"
    expect(page.locator(".node-name")).to_have_text("slow8 GPUs")
    page.locator(".heat").get_by_role("button", name=re.compile("^b")).click()
    expect(page.locator(".node-name")).to_have_text("b8 GPUs")


def test_the_jobs_text_stays_text_in_every_view_and_in_a_notebook(page, server):
    record = Record(run_folder(server.tacho, "marked-up", MARKUP), MARKUP, command=[MARKUP])
    record.add(GpuFound(time=0, id=0, uuid=MARKUP, name=MARKUP))
    record.add(ProcessNamed(time=0, id=0, name=MARKUP, role=MARKUP, script="\udcff"))
    for time in range(20):
        record.sample(time, more={Gpu: {0: Gpu(50)}})
    record.prints(
        19, f'Traceback (most recent call last):\n  File "a.py", line 1, in f\nValueError: {MARKUP}\n'
    )
    record.ends(19, 1)

    def check(*selectors, within=page):
        for selector in selectors:
            expect(within.locator(selector).first).to_contain_text(MARKUP)
        expect(within.locator("img, b")).to_have_count(0)

    page.goto(f"{server.address}#search=onerror")
    check(".runs a", ".runs .command")
    page.locator(".runs a").click()
    check("h1", ".facts", ".node-name", ".gpu_utilization h3", ".processes .name")
    page.locator(".marker.exit").hover()
    check(".marker-info")
    for tab, selector in (("Processes", "tbody"), ("Log", ".log")):
        page.get_by_role("button", name=tab, exact=True).click()
        check(selector)

    page.goto("about:blank")
    page.set_content(tachograph.open(record.run_folder).timeline()._repr_html_())
    notebook = page.frame_locator("iframe")
    check(".node-name", within=notebook)
    notebook.get_by_role("button", name="Zoom in").click()
    until(lambda: drawn(row_of(notebook, "Host memory"), "layout.xaxis.range") == [4.75, 14.25])


def test_an_open_page_follows_a_run_from_out_of_reach_to_its_removal(page, server):
    folder = run_folder(server.tacho, "sent-far-away")
    placement = Placement(folder, "nowhere://at-all")
    placement.save()
    page.goto(f"{server.address}#run=sent-far-away&tab=processes")
    expect(page.get_by_role("alert").first).to_contain_text("Nothing of sent-far-away is here yet")
    record = Unstarted(folder, command=["python", "train.py", *["--flag"] * 100])
    record.add(PodPending(time=1, text="no node fits"))
    placement.path.unlink()
    expect(page.locator(".badge")).to_have_text("Queued")
    assert page.locator("h1").bounding_box()["height"] < 40  # a long command does not squeeze the name
    record.sample(2, more={Peaks: {0: Peaks(gpu_memory=0)}})
    record.ends(3, 0)
    expect(page.locator(".badge")).to_have_text("Finished")
    assert "Finished in" in page.locator(".verdict h2").inner_text()
    expect(page.locator(".figures")).to_have_text("Exit code0")
    shutil.rmtree(folder)
    page.get_by_role("button", name="Log", exact=True).click()
    expect(page.get_by_role("alert").last).to_contain_text("it may have been removed")


def test_the_list_sorts_and_searches_and_says_when_it_is_empty_or_cut_off(page, tacho):
    server = Server(tacho)
    page.goto(server.address)
    expect(page.locator(".empty")).to_contain_text("No runs yet")
    for name, seconds, status in (("short", 5, 1), ("long", 500, 0), ("middle", 50, 0)):
        Record(run_folder(tacho, name)).ends(seconds, status)
    names = page.locator(".runs a")
    expect(names).to_have_count(3)
    page.get_by_role("button", name="Duration").click()
    expect(names).to_have_text(["short", "middle", "long"])
    page.keyboard.press("Enter")
    expect(names).to_have_text(["long", "middle", "short"])
    page.keyboard.press("/")
    page.keyboard.type("failed")
    expect(names).to_have_text(["short"])

    background = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(background)
    page.get_by_role("button", name="Dark").click()
    assert page.evaluate(background) != light

    names.click()
    expect(page.locator(".empty")).to_contain_text("No samples")
    page.goto(f"{server.address}#run=gone")
    expect(page.get_by_role("alert").first).to_contain_text("No run has the id or name 'gone'")
    server.process.terminate()
    server.process.wait()
    page.get_by_role("link", name="All runs").click()
    expect(page.get_by_role("alert")).to_contain_text("The server does not answer")
