"""The calls that tacho makes to Docker: through its SDK, or on a target through a stand-in for it."""

from __future__ import annotations

import os
import signal
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from typing import Any

from tachograph.common import extras
from tachograph.common.errors import TachoError
from tachograph.targets.base import Unreachable

Json = dict[str, Any]

_ANSWER_SECONDS = 600  # a container with many GPUs is slow to start, and a large one to remove
_NOT_FOUND, _CONFLICT = 404, 409
_CLIENTS_PACKAGES = ("docker.", "urllib3.", "http.")


class DockerApiError(TachoError):
    """The message is the daemon's own."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def _is_on_a_target() -> bool:
    return find_spec("tachograph.targets.ssh") is None  # the bundle leaves it at home


def find_address() -> str:
    """As the `docker` command would choose it."""
    if _is_on_a_target():
        from tachograph.targets.docker.bare import current_address
    else:
        extras.require("docker", "docker")
        current_address = _current_address
    address = os.environ.get("DOCKER_HOST") or current_address()
    if not address.startswith("unix://"):
        raise TachoError(
            f"the Docker daemon at {address} is not on a socket of this machine, so it cannot mount this "
            "machine's folders: use --target ssh://HOST with --image, which runs the job in Docker there"
        )
    return address


def _current_address() -> str:
    from docker.context import ContextAPI

    name = os.environ.get("DOCKER_CONTEXT")
    context = ContextAPI.get_context(name)
    if context is None:
        raise TachoError("the chosen Docker context does not exist: see `docker context ls`")
    return str(context.Host).removeprefix("http+")


class Engine:
    """Raises `Refused` and `Unreachable`. A container is known by its name."""

    def __init__(self, address: str) -> None:
        self._address = address
        self._client: Any
        if _is_on_a_target():
            from tachograph.targets.docker.bare import BareClient

            self._client = BareClient(address)
        else:
            extras.require("docker", "docker")
            from docker import APIClient

            with self._translated():
                self._client = APIClient(address, timeout=_ANSWER_SECONDS)

    def image(self, name: str) -> Json | None:
        with self._translated(_NOT_FOUND):
            return dict(self._client.inspect_image(name))
        return None

    def pull(self, name: str) -> Iterator[Json]:
        with self._translated():
            for news in self._client.pull(name, stream=True, decode=True):
                if "error" in news:
                    raise DockerApiError(500, news["error"])
                yield news

    def create(self, name: str, config: Json) -> list[str]:
        """Returns its warnings. It is not interrupted, or the container could appear after its removal."""
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            with self._translated():
                return list(self._client.create_container_from_config(config, name).get("Warnings") or ())
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def inspect(self, name: str) -> Json | None:
        with self._translated(_NOT_FOUND):
            return dict(self._client.inspect_container(name))
        return None

    def running(self, name: str) -> Json | None:
        container = self.inspect(name)
        return container if container and container["State"]["Running"] else None

    def start(self, name: str) -> None:
        with self._translated():
            self._client.start(name)

    def wait(self, name: str) -> int | None:
        """Its exit code, unless it is gone."""
        with self._translated(_NOT_FOUND):
            return int(self._client.wait(name)["StatusCode"])
        return None

    def has_event(self, name: str, kind: str, since: float, until: float) -> bool:
        """Waits for `until`, if that is still to come."""
        wanted = {"container": [name], "event": [kind]}
        with self._translated():
            return any(self._client.events(f"{since:.9f}", f"{until:.9f}", wanted))

    def last_words(self, name: str) -> str:
        with self._translated():
            return bytes(self._client.logs(name, tail=20)).decode(errors="replace").strip()

    def signal(self, name: str, number: int) -> None:
        with self._translated(_NOT_FOUND, _CONFLICT):  # it has ended
            self._client.kill(name, int(number))

    def execute(self, name: str, command: list[str], user: str = "") -> bytes | None:
        """What it prints on stdout, unless the container has ended."""
        with self._translated(_NOT_FOUND, _CONFLICT):
            created = self._client.exec_create(name, command, stderr=False, user=user)
            return bytes(self._client.exec_start(created["Id"]))
        return None

    def feed(self, name: str, source: int) -> None:
        """Copy a descriptor to the container's stdin, and then close that. Not on a target."""
        with self._translated():
            attached = self._client.attach_socket(name, {"stdin": 1, "stream": 1})
        with suppress(OSError), socket.socket(fileno=os.dup(attached.fileno())) as sink:
            sink.settimeout(None)  # the job may be slow to read
            while data := os.read(source, 65536):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    def remove(self, name: str) -> None:
        with self._translated(_NOT_FOUND, _CONFLICT):  # someone else has, or is at it
            self._client.remove_container(name, v=True, force=True)

    @contextmanager
    def _translated(self, *harmless: int) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            status = getattr(error, "status_code", None) or getattr(error, "status", None)
            if status in harmless:
                return
            if status:
                raise DockerApiError(status, str(getattr(error, "explanation", None) or error)) from None
            if isinstance(error, OSError) or type(error).__module__.startswith(_CLIENTS_PACKAGES):
                raise self._trouble(error) from None
            raise

    def _trouble(self, error: Exception) -> TachoError:
        path = self._address.removeprefix("unix://")
        if not os.path.exists(path):
            return Unreachable(f"there is no Docker daemon at {path}: start it, or set DOCKER_HOST")
        if not os.access(path, os.W_OK):
            return Unreachable(f"you may not use {path}: join the `docker` group, or use rootless Docker")
        return Unreachable(f"the Docker daemon at {path} does not answer ({error})")
