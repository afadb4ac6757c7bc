"""A real `tacho ui`, and what the tests do to its page."""

import os
import time
from contextlib import ExitStack, contextmanager
from urllib.parse import parse_qsl, urlsplit

import httpx
from playwright.sync_api import expect

from tachograph.record import create, layout
from tests.helpers.command import Tacho
from tests.helpers.records import TOP_PID, Record

MARKUP = "</script><img src=x onerror=alert(1)><b>$data</b>"
GPU_WAIT = {"text": "waiting for 1 whole GPU", "supervisor": 99, "supervisor_start_ticks": 1}


class Server:
    def __init__(self, tacho, *arguments):
        self.tacho = tacho
        self.process = tacho.start("ui", *arguments)
        self.address = self.process.stdout.readline().strip()
        assert self.address, self.process.stderr.read()
        parts = urlsplit(self.address)
        self.origin, self.port = f"http://{parts.netloc}", parts.port
        self.token = dict(parse_qsl(parts.query))["token"]

    def request(self, path, method="GET", headers=None, **options):
        """With the token, unless `headers` are given."""
        headers = {"authorization": f"Bearer {self.token}"} if headers is None else headers
        return httpx.request(
            method, self.origin + path, headers=headers, timeout=60, trust_env=False, **options
        )

    def answer(self, path, **parameters):
        response = self.request(f"/page/runs{path}", params=parameters)
        assert response.status_code == 200, response.text
        return response.json()


@contextmanager
def served(folder):
    """To be used inside a network with only loopback."""
    with ExitStack() as cleanup:
        yield Server(Tacho(folder, cleanup))


def run_folder(tacho, run_id, name=None):
    folder = tacho.home / "runs" / run_id
    create.create_run_folder(str(folder), name or run_id, 1_700_000_000)
    return folder


class Unstarted(Record):
    """A recorder that is alive for as long as the test lasts, and whose job has not started."""

    def __init__(self, *arguments, **about):
        super().__init__(*arguments, **about)
        os.utime(f"{self.folder}/{layout.METADATA}", (time.time() + 3600,) * 2)  # as a heartbeat

    def event(self, time, kind, **fields):
        if kind not in ("start", "process"):
            super().event(time, kind, **fields)

    def starts(self, time):
        ours = {"supervisor": 99, "supervisor_start_ticks": 1, "helpers": []}
        super().event(time, "start", pid=TOP_PID, name="python", start_ticks=1, **ours)


def view_of(page):
    return dict(parse_qsl(urlsplit(page.evaluate("location.href")).fragment))


def stretch_of(page, name):
    return [float(time) for time in view_of(page)[name].split(",")]


def row_of(page, title):
    return page.get_by_role("group", name=title, exact=True)


def drawn(row, expression):
    """Of the figure that plotly has drawn in a row."""
    row.scroll_into_view_if_needed()
    expect(row.locator("svg").first).to_be_attached()
    return row.locator(".chart").evaluate(f"chart => chart.{expression}")


def point_at(page, row, share):
    """`share` is how far across the time axis."""
    row.evaluate("row => row.scrollIntoView({block: 'center'})")
    across, box = page.locator(".plots > .over").bounding_box(), row.bounding_box()
    page.mouse.move(across["x"] + share * across["width"], box["y"] + box["height"] / 2)


def drag(page, row, start, end):
    point_at(page, row, start)
    page.mouse.down()
    point_at(page, row, end)
    page.mouse.up()
