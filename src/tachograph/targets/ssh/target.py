"""ssh://[USER@]HOST[:PORT][?python=PATH]"""

from __future__ import annotations

import os
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from itertools import count
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import parse_qsl, unquote, urlsplit

from tachograph.common.errors import TachoError
from tachograph.common.log import warn
from tachograph.common.retry import backoff
from tachograph.common.units import GIB, MIB, counted, format_size
from tachograph.job.spec import Job
from tachograph.record.placement import Placement
from tachograph.targets.base import NotStarted, Options, RemoteRequest, Target, Unreachable
from tachograph.targets.protocol import mirror, outputs, transfer, workdir
from tachograph.targets.protocol.transfer import FileEntry
from tachograph.targets.ssh.connection import PAUSE_AFTER_DENIAL_SECONDS, Connection, LoginDenied, Route

_MAX_FOLDER_BYTES = 2 * GIB
_MAX_FOLDER_NAME_LENGTH = 100
# A launch that is cut off is tried again for half a minute in all.
_FIRST_RETRY_SECONDS, _MAX_RETRY_SECONDS, _MAX_RETRIES = 0.25, 15, 7
_MIN_ANNOUNCED_BYTES = 20 * MIB  # a smaller upload is over too soon to tell of

_T = TypeVar("_T")


class SshTarget(Target):
    """One machine that `ssh` reaches."""

    def __init__(self, url: str) -> None:
        super().__init__(url)
        self._idle: list[Connection] = []
        self._last_denial: tuple[float, str] | None = None

    def check(self, job: Job, options: Options) -> None:
        super().check(job, options)
        self.check_address()

    def check_address(self) -> None:
        _route_of(self.url)

    def dial(self) -> Connection:
        return Connection(self.url, _route_of(self.url))

    def launch(self, job: Job, options: Options, placement: Placement) -> None:
        source = workdir.folder_of(job)
        # One folder there for each folder here, which lasts as a local one would.
        origin = zlib.crc32(os.fsencode(f"{os.uname().nodename}:{source}"))
        name = f"{source.name[:_MAX_FOLDER_NAME_LENGTH]}-{origin:08x}"
        seen_as = self._send_folder(job, _request_for(placement, "compare") | {"folder": name})
        if not placement.path.exists():
            placement.state |= {"folder": name, "source": str(source), "outputs": job.outputs}
            placement.state["paths"] = dict.fromkeys(seen_as, str(source))
            placement.save()
        there = replace(job, target=(), workdir=None)
        request = _request_for(placement, "launch") | {
            "job": there.as_json(),
            "options": asdict(options),
            "folder": name,
            "source": str(source),
        }
        try:
            self._await_start(placement, request)
        except NotStarted:
            with suppress(TachoError):
                self.pull(placement)
                self._call(_request_for(placement, "remove"))
            raise

    def _send_folder(self, job: Job, request: RemoteRequest) -> list[str]:
        """Returns the paths under which the job may know its folder."""
        with self._connection() as first:
            files = workdir.files_to_send(job, _MAX_FOLDER_BYTES)  # while ssh logs in
            first.greet()  # a machine that never answers is not tried again
        return self._with_retries(lambda connection: _send_changes(connection, request, job, files))

    def _await_start(self, placement: Placement, request: RemoteRequest) -> None:
        """Asks for the launch, and prints what it says.

        The run starts once, however often it is asked for.
        """
        heard = 0

        def listen(connection: Connection) -> None:
            nonlocal heard
            for _, said in connection.call({**request, "heard": heard}):
                heard += len(said)
                os.write(2, said)

        self._with_retries(listen)

    def _with_retries(self, step: Callable[[Connection], _T]) -> _T:
        pauses = backoff(_FIRST_RETRY_SECONDS, _MAX_RETRY_SECONDS)
        for retries in count():
            try:
                with self._connection() as connection:
                    return step(connection)
            except Unreachable as error:
                if retries == _MAX_RETRIES:
                    raise
                if not retries:
                    warn(f"{error}; trying again")
                time.sleep(next(pauses))
        raise AssertionError

    def pull(self, placement: Placement, wait_seconds: float = 0) -> bool:
        request = {**_request_for(placement, "pull"), "known": mirror.sizes(placement.run_folder)}
        with self._connection() as connection:
            messages = connection.call({**request, "wait_seconds": wait_seconds}, is_quick=True)
            status = next(messages).fields
            mirror.apply(placement, messages)
        placement.state["has_no_record"] = not status["has_record"]
        if "paths" not in placement.state:  # release 0.1.0 launched it
            placement.state["paths"] = dict.fromkeys(status["seen_as"], placement.state["source"])
        return bool(status["goes_on"])

    def ask(self, placement: Placement, request: RemoteRequest) -> list[Any]:
        with self._connection() as connection:
            asked = {**_request_for(placement, "ask"), "request": request}
            replies = connection.call(asked, is_quick=request["kind"] == "signal")
            return [fields["answer"] for fields, _ in replies]

    def fetch_outputs(self, placement: Placement) -> None:
        if placement.state["outputs"]:
            with self._connection() as connection:
                outputs.fetch(connection.call, placement)

    def remove(self, placement: Placement) -> None:
        if not any(reply["was_last"] for reply in self._call(_request_for(placement, "remove"))):
            return
        files = workdir.sendable(Path(placement.state["source"]), _MAX_FOLDER_BYTES)
        entries = {name: FileEntry.of(status) for name, status in files.items()}
        for left in self._call({"verb": "prune", "folder": placement.state["folder"], "entries": entries}):
            warn(
                f"what jobs wrote stays on {self.url}, for later runs: {format_size(left['size'])} in "
                f"{ascii(left['path'])[1:-1]}. Delete that folder when you are done with it"
            )

    def gpus(self) -> list[dict[str, Any]]:
        return [reply["gpu"] for reply in self._call({"verb": "gpus"})]

    def _call(self, request: RemoteRequest) -> list[dict[str, Any]]:
        with self._connection() as connection:
            return [fields for fields, _ in connection.call(request)]

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    @contextmanager
    def _connection(self) -> Iterator[Connection]:
        """A connection that nobody else is using, since a profile may keep one busy for minutes."""
        try:
            while not (connection := self._idle.pop()).is_open:
                connection.close()
        except IndexError:
            if (denial := self._last_denial) and time.monotonic() - denial[0] < PAUSE_AFTER_DENIAL_SECONDS:
                raise LoginDenied(denial[1]) from None  # however soon the caller tries again
            connection = self.dial()
        try:
            yield connection
        except BaseException as error:
            if isinstance(error, LoginDenied):
                self._last_denial = time.monotonic(), str(error)
            connection.close()  # it may be in the middle of a reply
            raise
        self._idle.append(connection)


def _request_for(placement: Placement, verb: str) -> RemoteRequest:
    return {"verb": verb, "run": placement.run_id, "key": placement.key}


def _route_of(url: str) -> Route:
    refusal = TachoError(
        f"{url!r} is not an SSH target: write ssh://[USER@]HOST[:PORT], and ?python=PATH if need be. "
        "Other settings go in ~/.ssh/config"
    )
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError:
        raise refusal from None
    settings = dict(parse_qsl(parts.query))
    if not parts.hostname or parts.password or parts.path.strip("/") or settings.keys() - {"python"}:
        raise refusal
    flags = (
        *(("-l", unquote(parts.username)) if parts.username else ()),
        *(("-p", str(port)) if port else ()),
    )
    # As typed, since an alias in ~/.ssh/config is matched with its capitals.
    host = parts.netloc.rpartition("@")[2].removesuffix(f":{port}").strip("[]")
    return Route(host, flags, settings.get("python", "python3"))


def _send_changes(
    connection: Connection, request: RemoteRequest, job: Job, files: dict[str, os.stat_result]
) -> list[str]:
    """Sends the files of the working folder that the machine lacks."""
    top, entries = workdir.folder_of(job), {name: FileEntry.of(status) for name, status in files.items()}
    (reply,) = connection.call(request | {"entries": entries, "outputs": job.outputs})
    # A fresh checkout changes every file's time, and few files' bytes.
    differing: dict[str, str | None] = {
        name: checksum for name, checksum in reply.fields["differing"].items() if name in entries
    }
    same = {
        name: (entries[name], checksum)
        for name, checksum in differing.items()
        if checksum and checksum == transfer.checksum(top / name)
    }
    changed = sorted(differing.keys() - same.keys())
    if (size := sum(entries[name].size for name in changed)) > _MIN_ANNOUNCED_BYTES:
        warn(f"sending {counted(len(changed), 'file')}, {format_size(size)}")
    if differing:
        list(connection.call(request | {"verb": "store", "same": same}, transfer.contents(top, changed)))
    return list(reply.fields["seen_as"])
