"""The dashboard and the report in Chromium, on real jobs."""

import re
import shutil
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.helpers.command import until
from tests.helpers.dashboard_page import drag, drawn, row_of, stretch_of
from tests.helpers.profile_jobs import need_py_spy, script
from tests.rigs import confinement

LEAKING_LINE = "self.cache.append(torch.rand(3, 224, 224))"
LEAKING_WORKER = """
    import multiprocessing, sys, time
    def work():
        kept = []
        for _ in range(6000):
            kept.append(b"w" * (64 << 10))
            time.sleep(0.05)
    worker = multiprocessing.get_context("fork").Process(target=work, daemon=True)
    worker.start()
    print(worker.pid, flush=True)
    for line in sys.stdin:
        print("heard", line, end="", flush=True)
"""


@pytest.fixture(scope="module")
def killed(server):
    confinement.need_v1()
    confinement.cache_libraries()
    tacho = server.tacho
    shutil.copy2(Path(__file__).with_name("train.py"), tacho.folder)
    tacho.run([sys.executable, "train.py", 20, 0.04], "--name", "finetune", "--memory", "600Mi", timeout=250)
    assert tacho.why("finetune")["cause"] == "oom_kill"
    return server.answer("/finetune/timeline")


def test_from_the_list_to_the_leaking_line_of_a_killed_pytorch_job(page, server, killed):
    page.goto(server.address)
    expect(page.get_by_role("row", name="finetune")).to_contain_text(
        re.compile("Failed.*oom_kill.*local.*of 600 MiB")
    )
    page.get_by_role("link", name="finetune").click()
    expect(page.locator(".verdict h2")).to_contain_text("out of memory")
    expect(page.locator(".figures")).to_be_visible()
    expect(page.locator(".marker.kill").first).to_contain_text("OOM kill")
    container, processes = row_of(page, "Container memory"), row_of(page, "Memory by process")
    expect(container).to_contain_text(re.compile("Limit600 MiB.*Cache.*Shared.*Anonymous"))
    expect(processes).to_contain_text("DataLoader worker")

    training = next(marker["time"] for marker in killed["markers"] if marker["text"] == "epoch 1")
    drag(page, container, training / killed["duration"], 1.02)
    zoom = stretch_of(page, "zoom")
    assert zoom == pytest.approx([training, killed["duration"]], abs=killed["duration"] / 200)
    for row in (row_of(page, "Host memory"), container, processes):
        until(lambda row=row: drawn(row, "layout.xaxis.range") == zoom)

    page.get_by_role("button", name="Drag to see what grew").click()
    drag(page, processes, 0.01, 1.02)
    grew = page.get_by_role("complementary", name="What grew")
    expect(grew.locator(".largest")).to_contain_text(f"in __getitem__{LEAKING_LINE}")
    grew.get_by_role("searchbox").press_sequentially("self.cache")
    expect(grew.locator(".graph .match").first).to_contain_text("__getitem__")

    page.reload()  # as someone who was sent the address
    expect(grew.locator(".graph .match").first).to_contain_text("__getitem__")
    assert drawn(container, "layout.xaxis.range") == zoom
    grew.get_by_role("button", name="Close").click()

    page.get_by_role("button", name="Log", exact=True).click()
    page.get_by_role("searchbox").fill("EPOCH 1 STEP 0")
    expect(page.locator(".log .line")).to_have_text([re.compile("epoch 1 step 0 loss")])
    assert all(url.startswith((f"{server.origin}/", "data:")) for url in page.requests)


def test_a_report_has_the_verdict_the_timeline_and_flame_graphs_offline(page, server, killed, tmp_path):
    assert server.tacho("report", "finetune", "-o", tmp_path / "run.html").returncode == 0
    page.goto((tmp_path / "run.html").as_uri())
    expect(page.locator(".verdict h2")).to_contain_text("out of memory")
    container = row_of(page, "Container memory")
    assert drawn(container, "layout.xaxis.range") == [0, killed["duration"]]
    drag(page, container, 0.25, 0.75)
    until(lambda: drawn(container, "layout.xaxis.range") == stretch_of(page, "zoom"))

    page.get_by_role("button", name="Flame graphs").click()
    expect(page.locator(".flame .summary")).to_contain_text("held at the peak")
    expect(page.locator(".lines")).to_contain_text(LEAKING_LINE)
    page.get_by_role("button", name="Growth in the second half").click()
    expect(page.locator(".flame-place")).to_contain_text("gained between")
    page.get_by_role("button", name="Log", exact=True).click()
    page.get_by_role("searchbox").fill("epoch 1 step 0")
    expect(page.locator(".log .line")).to_have_count(1)
    assert [url for url in page.requests if not url.startswith(("data:", "blob:"))] == [
        (tmp_path / "run.html").as_uri()
    ]


def test_a_live_run_keeps_its_zoom_and_its_worker_is_profiled(page, server):
    need_py_spy()
    tacho = server.tacho
    job = tacho.start("run", "--name", "live", "--", sys.executable, script(tacho.folder, LEAKING_WORKER))
    worker = job.stdout.readline().strip()
    until(lambda: server.answer("/live")["run"]["duration"] > 1)
    page.goto(f"{server.address}#run=live&zoom=0.2,0.8")
    host = row_of(page, "Host memory")
    assert drawn(host, "layout.xaxis.range") == [0.2, 0.8]
    with page.expect_response(re.compile("/timeline")):
        pass
    assert (drawn(host, "layout.xaxis.range"), stretch_of(page, "zoom")) == ([0.2, 0.8], [0.2, 0.8])
    page.get_by_role("button", name="Whole run").click()
    reached = server.answer("/live/timeline")["duration"]
    until(lambda: drawn(host, "layout.xaxis.range[1]") > reached + 1, 90)

    page.get_by_role("button", name="Processes").click()
    row = page.locator("tr", has=page.locator("td:first-child", has_text=re.compile(f"^{worker}$")))
    row.get_by_role("button", name="Profile memory").press("Enter")
    page.get_by_label("Duration").fill("2")
    page.get_by_role("button", name="Start").click()
    for tab in ("Log", "Processes"):
        page.get_by_role("button", name=tab, exact=True).click()
    expect(page.locator(".largest")).to_contain_text('in workkept.append(b"w" * (64 << 10))')
    expect(page.locator(".flame .summary")).to_contain_text("not freed")
    row.get_by_role("button", name="Stacks").press("Enter")
    expect(page.locator(".stacks .mine").first).to_contain_text("work")

    page.get_by_role("button", name="Log", exact=True).click()
    expect(page.locator(".log .text")).to_have_text([worker])
    job.communicate("goodbye\n", timeout=60)
    expect(page.locator(".log .text")).to_have_text([worker, "heard goodbye"])
    expect(page.locator(".badge")).to_have_text("Finished")

    page.get_by_role("button", name="Processes").click()
    page.get_by_role("button", name=f"Memory of pid {worker}").click()
    expect(page.locator(".largest")).to_contain_text("in work")
    expect(page.get_by_role("button", name="Profile memory")).to_have_count(0)


def test_an_idle_forked_worker_is_profiled_and_captures_are_told_apart(page, server):
    code = "import os, sys\nif pid := os.fork(): print(pid, flush=True)\nos.read(0, 1)"
    job = server.tacho.start("run", "--name", "idle", "--", sys.executable, "-c", code)
    worker = job.stdout.readline().strip()
    page.set_viewport_size({"width": 1024, "height": 768})
    page.goto(f"{server.address}#run=idle&tab=processes")
    row = page.locator("tr", has=page.locator("td:first-child", has_text=re.compile(f"^{worker}$")))
    for count in (1, 2):
        row.get_by_role("button", name="Profile memory").press("Enter")
        page.get_by_label("Duration").fill("1")
        page.get_by_role("button", name="Start").click()
        expect(page.locator(".kept button")).to_have_count(count)
    expect(page.locator(".result")).to_contain_text("No line to show")
    assert len(set(page.locator(".kept strong").all_inner_texts())) == 2
    assert row.locator("strong").evaluate("name => name.getClientRects().length") == 1
    job.communicate("", timeout=60)
