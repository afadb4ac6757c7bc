"""A real `tacho ui`, and generated runs for it to show."""

import os
import time
from contextlib import ExitStack, contextmanager
from urllib.parse import parse_qsl, urlsplit

import httpx

from tachograph.record import create, layout
from tests.helpers.command import Tacho
from tests.helpers.records import Record

MARKUP = "</script><img src=x onerror=alert(1)><b>$data</b>"
GPU_WAIT = {"text": "waiting for 1 whole GPU", "supervisor": 99, "supervisor_start_ticks": 1}


class Server:
    """A running `tacho ui`, and a client for it."""

    def __init__(self, tacho, *arguments):
        self.tacho = tacho
        self.process = tacho.start("ui", *arguments)
        self.address = self.process.stdout.readline().strip()
        assert self.address, self.process.stderr.read()
        parts = urlsplit(self.address)
        self.origin, self.port = f"http://{parts.netloc}", parts.port
        self.token = dict(parse_qsl(parts.query))["token"]

    def request(self, path, method="GET", headers=None, **options):
        """Sends a request, with the token unless `headers` are given."""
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
    """A server with a store of its own. Use it inside a network with only loopback."""
    with ExitStack() as cleanup:
        yield Server(Tacho(folder, cleanup))


def run_folder(tacho, run_id, name=None):
    folder = tacho.home / "runs" / run_id
    create.create_run_folder(str(folder), name or run_id, 1_700_000_000)
    return folder


class Unstarted(Record):
    """A recorder that is alive for as long as the test lasts, and whose job has not started."""

    def __init__(self, *arguments, **metadata):
        super().__init__(*arguments, has_started=False, **metadata)
        os.utime(f"{self.folder}/{layout.METADATA}", (time.time() + 3600,) * 2)  # as a heartbeat
