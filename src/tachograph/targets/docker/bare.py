"""The few calls of the SDK's `APIClient` that tacho makes, for a target that has only Python."""

from __future__ import annotations

import json
import shutil
import socket
import subprocess
from collections.abc import Iterator
from contextlib import closing
from http.client import HTTPConnection
from typing import Any
from urllib.parse import quote, urlencode

from tachograph.common.errors import TachoError
from tachograph.targets.docker.engine import DockerApiError, Json

_FRAME_HEADER = 8


def current_address() -> str:
    asked = _command("context", "inspect", "--format", "{{.Endpoints.docker.Host}}")
    done = subprocess.run(asked, capture_output=True, text=True)
    if done.returncode:
        raise TachoError(
            f"cannot tell where Docker is ({done.stderr.strip()}): see `docker context ls` there"
        )
    return done.stdout.strip()


def _command(*arguments: str) -> list[str]:
    if not shutil.which("docker"):
        raise TachoError(
            "the target has no `docker` on its PATH: install Docker there, or leave out the image"
        )
    return ["docker", *arguments]


class BareClient:
    def __init__(self, address: str) -> None:
        self._address = address

    def inspect_image(self, name: str) -> Any:
        return json.loads(self._call("GET", f"images/{name}/json"))

    def pull(self, name: str, **settings: bool) -> Iterator[Json]:
        """Through the `docker` command, which knows the user's logins. It counts layers, and not bytes."""
        command = _command("--host", self._address, "pull", "--", name)
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as child:
            line = ""
            try:
                for line in child.stdout or ():
                    layer, _, status = line.strip().partition(": ")
                    yield {"id": layer, "status": status}
            except BaseException:
                child.kill()
                raise
        if child.returncode:
            yield {"error": line.strip().removeprefix("Error response from daemon: ")}

    def create_container_from_config(self, config: Json, name: str) -> Any:
        return json.loads(self._call("POST", "containers/create", config, name=name))

    def inspect_container(self, name: str) -> Any:
        return json.loads(self._call("GET", f"containers/{name}/json"))

    def start(self, name: str) -> None:
        self._call("POST", f"containers/{name}/start")

    def wait(self, name: str) -> Any:
        return json.loads(self._call("POST", f"containers/{name}/wait"))

    def events(self, since: str, until: str, filters: Json) -> list[bytes]:
        return self._call("GET", "events", since=since, until=until, filters=json.dumps(filters)).splitlines()

    def logs(self, name: str, tail: int) -> bytes:
        return _unframed(self._call("GET", f"containers/{name}/logs", stdout=1, stderr=1, tail=tail))

    def kill(self, name: str, signal: int) -> None:
        self._call("POST", f"containers/{name}/kill", signal=signal)

    def exec_create(self, name: str, command: list[str], stderr: bool, user: str) -> Any:
        wanted = {"Cmd": command, "User": user, "AttachStdout": True, "AttachStderr": stderr}
        return json.loads(self._call("POST", f"containers/{name}/exec", wanted))

    def exec_start(self, key: str) -> bytes:
        return _unframed(self._call("POST", f"exec/{key}/start", {"Detach": False}))

    def remove_container(self, name: str, v: bool, force: bool) -> None:
        self._call("DELETE", f"containers/{name}", v=int(v), force=int(force))

    def _call(self, method: str, path: str, body: Json | None = None, **query: object) -> bytes:
        with closing(HTTPConnection("docker")) as connection:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.connect(self._address.removeprefix("unix://"))
            content = None if body is None else json.dumps(body)
            url = f"/{quote(path, safe='/:@')}?{urlencode(query)}"
            connection.request(method, url, content, {"Content-Type": "application/json"})
            response = connection.getresponse()
            data = response.read()
        if response.status < 300 or response.status == 304:
            return data
        is_json = response.getheader("Content-Type") == "application/json"
        raise DockerApiError(response.status, json.loads(data)["message"] if is_json else response.reason)


def _unframed(data: bytes) -> bytes:
    pieces, start = [], 0
    while start < len(data):
        start += _FRAME_HEADER
        size = int.from_bytes(data[start - 4 : start], "big")
        pieces.append(data[start : start + size])
        start += size
    return b"".join(pieces)
