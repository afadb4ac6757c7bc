"""A stored run that leaked on its GPU, in Chromium."""

from playwright.sync_api import expect

from tests.helpers import stored
from tests.helpers.dashboard_page import drag, row_of

LINE = "score_images.py:14 in embed"


def test_the_allocators_memory_is_drawn_and_a_stretch_shows_what_grew_on_the_gpu(page, server):
    folder = stored.unpack("case-kept_embeddings", server.tacho.home / "runs")
    page.goto(f"{server.address}#run={folder.name}")
    row = row_of(page, "GPU 0")
    expect(row.locator(".entry").nth(3)).to_have_text("Reserved4.0 GiB")
    expect(row.locator(".entry").nth(4)).to_contain_text("Allocated3.4 GiB")
    page.get_by_role("button", name="Drag to see what grew").click()
    drag(page, row, 0.6, 0.99)
    page.get_by_role("button", name="What grew on the GPU").click()
    expect(
        page.get_by_role("complementary", name="What grew on the GPU").locator(".largest")
    ).to_contain_text(LINE)

    assert server.tacho("report", folder.name, "-o", "sent.html").returncode == 0
    page.goto((server.tacho.folder / "sent.html").as_uri())
    page.locator("button.band").first.click()
    expect(
        page.get_by_role("complementary", name="What grew on the GPU").locator(".largest")
    ).to_contain_text(LINE)
