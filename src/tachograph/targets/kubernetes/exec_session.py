"""Requests to a pod, through `exec`, with the protocol that is used over SSH."""

from __future__ import annotations

import io
import json
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any, cast

import websocket
from kubernetes.stream import ws_client

from tachograph.cluster.api import ApiError
from tachograph.common.errors import TachoError
from tachograph.common.units import KIB
from tachograph.targets.base import RemoteRequest
from tachograph.targets.kubernetes.names import SIDECAR
from tachograph.targets.kubernetes.namespace import Namespace
from tachograph.targets.kubernetes.pod_spec import program
from tachograph.targets.protocol.wire import Hangup, Wire, WireMessage

_PING_SECONDS = 20  # proxies drop a connection that is silent for as long as a profile takes
_CLOSE_SECONDS = 1
_FRAME_BYTES = 16 * KIB
_STDIN, _STDOUT, _STDERR = b"\0", b"\1", b"\2"


class ExecInterrupted(TachoError):
    """The connection ended in the middle of an answer."""


class ExecSession:
    """One `exec` of `remote.pod.exec_handler` in a pod."""

    def __init__(self, namespace: Namespace, pod: str, *flags: str, container: str = SIDECAR) -> None:
        self._pod = pod
        self._streams = _Streams(_connect(namespace, pod, container, [*program("exec"), *flags]))
        self._wire = Wire(io.BufferedReader(self._streams), cast(IO[bytes], self._streams))

    def call(self, request: RemoteRequest) -> Iterator[WireMessage]:
        """Sends a request and yields the reply, which must be read to its end before the next call."""
        try:
            self._wire.send(request)
            yield from self._wire.receive_all()
        except Hangup:
            said = self._streams.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise ExecInterrupted(
                f"the pod {self._pod} stopped answering: {said or 'it may have ended'}"
            ) from None

    def await_end(self) -> None:
        self._streams.readall()

    def close(self) -> None:
        self._streams.close()


def _connect(namespace: Namespace, pod: str, container: str, command: list[str]) -> websocket.WebSocket:
    client = namespace.api.client
    query = [("container", container), *((stream, "true") for stream in ("stdin", "stdout", "stderr"))]
    _, url, headers, *_ = client.param_serialize(
        "GET", f"{namespace.path('Pod')}/{pod}/exec", header_params={}, auth_settings=["BearerToken"]
    )
    headers = {key.lower(): value for key, value in headers.items()}
    headers["sec-websocket-protocol"] = ws_client.V4_CHANNEL_PROTOCOL
    try:
        url = ws_client.get_websocket_url(url, [*query, ("command", command)])  # type: ignore[no-untyped-call]
        socket: websocket.WebSocket = ws_client.create_websocket(client.configuration, url, headers)  # type: ignore[no-untyped-call]
    except websocket.WebSocketBadStatusException as error:
        said = (error.resp_body or b"").decode(errors="replace")
        with suppress(ValueError, KeyError, TypeError):
            said = json.loads(said)["message"]
        raise ApiError(said or f"cannot exec in the pod {pod}", error.status_code) from None
    except (websocket.WebSocketException, OSError) as error:
        raise ApiError(f"no answer from the API server at {client.configuration.host}: {error}") from None
    socket.settimeout(_PING_SECONDS)
    return socket


class _Streams(io.RawIOBase):
    """The standard streams of the far process. Each frame begins with the number of its stream."""

    def __init__(self, socket: websocket.WebSocket) -> None:
        self._socket = socket
        self._unread = b""
        self.stderr = b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._unread:
            try:
                kind, frame = self._socket.recv_data()
            except websocket.WebSocketTimeoutException:
                with suppress(websocket.WebSocketException, OSError):
                    self._socket.ping()
                continue
            except (websocket.WebSocketException, OSError):
                return 0
            if kind == websocket.ABNF.OPCODE_CLOSE:
                return 0
            if frame[:1] == _STDOUT:
                self._unread = frame[1:]
            elif frame[:1] == _STDERR or not self.stderr:
                self.stderr = (self.stderr + frame[1:])[-_FRAME_BYTES:]
        data, self._unread = self._unread[: len(buffer)], self._unread[len(buffer) :]
        buffer[: len(data)] = data
        return len(data)

    def write(self, data: Any) -> int:
        try:
            for start in range(0, len(data), _FRAME_BYTES):
                self._socket.send_binary(_STDIN + data[start : start + _FRAME_BYTES])
        except websocket.WebSocketException:
            raise Hangup from None
        return len(data)

    def close(self) -> None:
        self._socket.close(timeout=_CLOSE_SECONDS)
        super().close()
