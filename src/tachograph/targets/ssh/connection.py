"""One `ssh` process, with tacho's `remote` at its other end."""

from __future__ import annotations

import os
import shlex
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from tachograph.common.errors import TachoError
from tachograph.common.units import KIB
from tachograph.targets.base import Unreachable
from tachograph.targets.protocol import bundle
from tachograph.targets.protocol.wire import Hangup, Wire, WireMessage
from tachograph.targets.ssh import boot

_SSH_FAILED, _NOT_FOUND = 255, 127
_LOGIN_SECONDS, _SILENCE_SECONDS = 90, 30
_EXIT_SECONDS = 5  # for an `ssh` that has hung up to give its exit code
# From OpenSSH 9.8, each denied login earns its address 5 s of penalty, and with over 15 s it is locked out.
PAUSE_AFTER_DENIAL_SECONDS = 6
_MAX_STDERR_BYTES = 64 * KIB
# The first value that ssh meets is the one that holds, so these go before the user's configuration.
_SETTINGS = (
    "BatchMode=yes",
    "ConnectTimeout=15",
    "ServerAliveInterval=5",
    "ServerAliveCountMax=4",
    "ControlMaster=no",  # it still uses one, but must not become one that other sessions depend on
    "ClearAllForwardings=yes",
    "RemoteCommand=none",
    "LogLevel=ERROR",
)
_REMEDIES = {
    "IDENTIFICATION HAS CHANGED": "Its host key has changed. If you know why, run `ssh-keygen -R`.",
    "Host key verification failed": "Its host key is not known yet: check and accept it with plain `ssh`.",
    "Permission denied": "tacho cannot type a password: use `ssh-copy-id`, `ssh-add` or a ControlMaster.",
}


class HostKeyRejected(Unreachable):
    """The host's key is unknown, or has changed."""


class LoginDenied(Unreachable):
    """The host accepted none of the user's keys."""


class TurnedAway(Unreachable):
    """The host hung up before the login, as it does on an address that it has locked out."""


# By what `ssh` prints last.
_FAILURES = {
    "Host key": HostKeyRejected,
    "Permission denied": LoginDenied,
    "kex_exchange_identification": TurnedAway,
    "Connection closed by": TurnedAway,
    "Connection reset by": TurnedAway,
}


class Route(NamedTuple):
    """The host, the flags of `ssh` that reach it, and its Python."""

    host: str
    flags: tuple[str, ...] = ()
    python: str = "python3"


class Connection:
    """One login, which serves one request at a time."""

    def __init__(self, url: str, route: Route) -> None:
        self._url, self._route = url, route
        source = (
            Path(boot.__file__).read_bytes()
            + f"boot({bundle.digest()!r})\n{bundle.entry_code('serve')}".encode()
        )
        # Only this passes through the login shell, which may be any.
        loader = f"import sys;exec(sys.stdin.buffer.read({len(source)}))"
        home = "~/" if route.python.startswith("~/") else ""  # left unquoted, for the shell to expand
        command = home + shlex.join([route.python[len(home) :], "-I", "-S", "-X", "utf8", "-c", loader])
        settings = [word for setting in _SETTINGS for word in ("-o", setting)]
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115
        # A socket, for its time-out: ssh's own does not apply when it goes through a ControlMaster.
        self._socket, far_end = socket.socketpair()
        try:
            self._ssh = subprocess.Popen(
                ["ssh", "-T", *route.flags, *settings, "--", route.host, command],
                stdin=far_end.fileno(),
                stdout=far_end.fileno(),
                stderr=self._stderr,
                start_new_session=True,  # Ctrl-C is for the job, and needs this connection to get there
            )
        except FileNotFoundError:
            raise TachoError("there is no `ssh` program here: install OpenSSH's client") from None
        finally:
            far_end.close()
        self._socket.settimeout(_LOGIN_SECONDS)
        self._sink, self._source = self._socket.makefile("wb"), self._socket.makefile("rb")
        self._wire = Wire(self._source, self._sink)
        self.is_greeted = False
        self._write(source)

    @property
    def is_open(self) -> bool:
        return self._ssh.poll() is None

    def greet(self) -> None:
        """Wait for the other end. It is not done at once, so that the caller can work meanwhile."""
        if self.is_greeted:
            return
        # A shell's start-up files may print first.
        try:
            words = next(line.split() for line in self._source if line.startswith(boot.MARK.encode()))
        except (StopIteration, OSError):
            raise self._failure() from None
        _, platform, major, minor, state = map(bytes.decode, words)
        if platform != "linux":
            raise TachoError(f"{self._url} runs {platform}, and recording needs Linux: choose another target")
        if (int(major), int(minor)) < bundle.MIN_PYTHON:
            raise TachoError(f"{self._route.python} on {self._url} is {major}.{minor}. {self._python_remedy}")
        if state == "lacks":
            content = bundle.archive()
            self._write(b"%d\n" % len(content) + content)
        self.is_greeted = True

    def call(
        self, request: dict[str, Any], upload: Iterator[WireMessage] | None = None, is_quick: bool = False
    ) -> Iterator[WireMessage]:
        """Sends a request and yields the reply, which must be read to its end before the next call.

        If it `is_quick`, silence means a dead link.
        """
        self.greet()
        self._socket.settimeout(_SILENCE_SECONDS if is_quick else None)
        try:
            self._wire.send(request)
            if upload is not None:
                self._wire.send_all(upload)
            yield from self._wire.receive_all()
        except (Hangup, ConnectionError, TimeoutError):
            raise self._failure() from None

    def close(self) -> None:
        self._ssh.kill()
        self._socket.settimeout(0)
        for end in (self._sink, self._source, self._socket):
            with suppress(OSError):
                end.close()
        self._ssh.wait()
        self._stderr.close()

    @property
    def _python_remedy(self) -> str:
        return (
            "tacho needs Python 3.9 or later there: name one by adding ?python=/path/to/python to the target"
        )

    def _write(self, data: bytes) -> None:
        with suppress(OSError):  # the next read tells why
            self._sink.write(data)
            self._sink.flush()

    def _failure(self) -> TachoError:
        with suppress(subprocess.TimeoutExpired):
            self._ssh.wait(_EXIT_SECONDS)
        said = os.pread(self._stderr.fileno(), _MAX_STDERR_BYTES, 0).decode(errors="replace").strip()
        last = ascii(said.rpartition("\n")[2].strip().removesuffix("."))[1:-1] or "the connection was lost"
        if self._ssh.returncode == _NOT_FOUND or last.endswith(": Command not found"):  # csh exits with 1
            return TachoError(f"{self._url} has no {self._route.python}. {self._python_remedy}")
        if self._ssh.returncode not in (_SSH_FAILED, None) and self._ssh.returncode >= 0:
            return TachoError(f"tacho failed on {self._url}: {last}")
        remedy = next((f". {remedy}" for sign, remedy in _REMEDIES.items() if sign in said), "")
        kind = next((kind for sign, kind in _FAILURES.items() if sign in last), Unreachable)
        return kind(f"{self._url} is out of reach: {last}{remedy}")
