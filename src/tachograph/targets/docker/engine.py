"""A client of the Docker Engine API. It uses only the standard library, as it runs on targets too."""

from __future__ import annotations

import json
import os
import signal
import socket
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPResponse
from struct import Struct
from typing import Any
from urllib.parse import quote, urlencode

from tachograph.common.errors import TachoError
from tachograph.common.units import KIB
from tachograph.targets.base import Unreachable

Json = dict[str, Any]

ANSWER_SECONDS = 600  # a container with many GPUs is slow to start, and a large one to remove

_LOG_TAIL_LINES = 20
_STDIN_CHUNK_BYTES = 64 * KIB
_FRAME_HEADER = Struct(">4xI")  # of a piece of a container's output: its stream, padding, and its size
_UPGRADE = {"Connection": "Upgrade", "Upgrade": "tcp"}


class DockerApiError(TachoError):
    """A request that the daemon refused, in the daemon's own words."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Engine:
    """One Docker daemon, on a Unix socket. Its methods raise `DockerApiError` and `Unreachable`.

    Requests name no API version, so the daemon uses its own, as it would after the SDK's negotiation.
    """

    def __init__(self, address: str) -> None:
        self.address = address
        self._path = "/" + address.removeprefix("unix://").lstrip("/")

    def image(self, name: str) -> Json | None:
        with _ignoring(HTTPStatus.NOT_FOUND):
            return dict(json.loads(self._call("GET", f"images/{name}/json")))
        return None

    def create(self, name: str, config: Json) -> list[str]:
        """Creates a container, and returns Docker's warnings.

        Ctrl-C is held back meanwhile, or the container could appear after its removal.
        """
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            created = json.loads(self._call("POST", "containers/create", config, name=name))
            return list(created.get("Warnings") or ())
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def inspect(self, name: str) -> Json | None:
        with _ignoring(HTTPStatus.NOT_FOUND):
            return dict(json.loads(self._call("GET", f"containers/{name}/json")))
        return None

    def running(self, name: str) -> Json | None:
        container = self.inspect(name)
        return container if container and container["State"]["Running"] else None

    def start(self, name: str) -> None:
        self._call("POST", f"containers/{name}/start")

    def wait(self, name: str) -> int | None:
        """The container's exit code once it has ended, or None if it is gone."""
        with _ignoring(HTTPStatus.NOT_FOUND):
            return int(json.loads(self._call("POST", f"containers/{name}/wait", timeout=None))["StatusCode"])
        return None

    def has_event(self, name: str, kind: str, since: float, until: float) -> bool:
        """Whether the container had such an event in that time. It waits for `until`, if that is to come."""
        filters = json.dumps({"container": [name], "event": [kind]})
        events = self._call("GET", "events", since=f"{since:.9f}", until=f"{until:.9f}", filters=filters)
        return bool(events.strip())

    def log_tail(self, name: str) -> str:
        log = self._call("GET", f"containers/{name}/logs", stdout=1, stderr=1, tail=_LOG_TAIL_LINES)
        return _unframed(log).decode(errors="replace").strip()

    def signal(self, name: str, number: int) -> None:
        with _ignoring(HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):  # it has ended
            self._call("POST", f"containers/{name}/kill", signal=int(number))

    def execute(self, name: str, command: list[str], user: str = "") -> bytes | None:
        """What a command in the container prints on stdout, or None if the container has ended."""
        wanted = {"Cmd": command, "User": user, "AttachStdout": True, "AttachStderr": False}
        with _ignoring(HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
            key = json.loads(self._call("POST", f"containers/{name}/exec", wanted))["Id"]
            return _unframed(self._call("POST", f"exec/{key}/start", {"Detach": False}, timeout=None))
        return None

    def feed(self, name: str, source: int) -> None:
        """Copies a descriptor to the container's stdin, and then closes that."""
        # With no time-out, since the job may be slow to read.
        with self._connected(timeout=None) as connection, connection.sock.dup() as sink:
            _request(connection, "POST", f"containers/{name}/attach", None, _UPGRADE, stdin=1, stream=1)
            with suppress(OSError):
                while data := os.read(source, _STDIN_CHUNK_BYTES):
                    sink.sendall(data)
                sink.shutdown(socket.SHUT_WR)

    def remove(self, name: str) -> None:
        with _ignoring(HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):  # someone else has, or is at it
            self._call("DELETE", f"containers/{name}", v=1, force=1)

    def _call(
        self,
        method: str,
        path: str,
        body: Json | None = None,
        timeout: float | None = ANSWER_SECONDS,
        **query: object,
    ) -> bytes:
        with self._connected(timeout) as connection:
            return _request(connection, method, path, body, {}, **query).read()

    @contextmanager
    def _connected(self, timeout: float | None) -> Iterator[HTTPConnection]:
        try:
            with closing(HTTPConnection("docker")) as connection:
                connection.sock = socket.socket(socket.AF_UNIX)
                connection.sock.connect(self._path)  # first, or a full backlog would fail it at once
                connection.sock.settimeout(timeout)
                yield connection
        except (OSError, HTTPException) as error:
            raise self._unreachable(error) from None

    def _unreachable(self, error: Exception) -> Unreachable:
        path = self._path
        if not os.path.exists(path):
            return Unreachable(f"there is no Docker daemon at {path}: start it, or set DOCKER_HOST")
        if not os.access(path, os.W_OK):
            return Unreachable(f"you may not use {path}: join the `docker` group, or use rootless Docker")
        return Unreachable(f"the Docker daemon at {path} does not answer ({error})")


def _request(
    connection: HTTPConnection,
    method: str,
    path: str,
    body: Json | None,
    headers: dict[str, str],
    **query: object,
) -> HTTPResponse:
    url = f"/{quote(path, safe='/:@')}?{urlencode(query)}"
    content = None if body is None else json.dumps(body)
    connection.request(method, url, content, {"Content-Type": "application/json", **headers})
    response = connection.getresponse()
    if response.status < HTTPStatus.MULTIPLE_CHOICES or response.status == HTTPStatus.NOT_MODIFIED:
        return response
    message = response.reason
    with suppress(ValueError, KeyError, TypeError):  # a proxy's page
        message = json.loads(response.read())["message"]
    raise DockerApiError(message, response.status)


@contextmanager
def _ignoring(*statuses: int) -> Iterator[None]:
    try:
        yield
    except DockerApiError as error:
        if error.status not in statuses:
            raise


def _unframed(data: bytes) -> bytes:
    pieces, start = [], 0
    while start + _FRAME_HEADER.size <= len(data):
        (size,) = _FRAME_HEADER.unpack_from(data, start)
        start += _FRAME_HEADER.size
        pieces.append(data[start : start + size])
        start += size
    return b"".join(pieces)
