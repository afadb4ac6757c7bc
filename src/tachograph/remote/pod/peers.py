"""What the sidecars of one job tell each other: the time, and that a node has failed or stalled.

The Job controller could end the other nodes, but only by deleting their pods, and their records with them.
"""

from __future__ import annotations

import hmac
import json
import os
import signal
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

from tachograph.common.retry import backoff
from tachograph.record.events import ClockCompared, Event, PeersOverdue, TornDown, Warned
from tachograph.record.sample_reader import SampleFile
from tachograph.record.tables import Overdue
from tachograph.recorder import stop
from tachograph.remote.pod.shared_folder import Pod, in_background
from tachograph.targets.protocol.pod_log import ADDRESS_VARIABLE

PORT = 29399

_ANSWER_SECONDS = 3
_MAX_CALLS_AT_ONCE = 64
_CLOCK_SECONDS = 600  # between comparisons of the clocks
# The first node's name may not resolve for a while, so the pauses grow slowly.
_FIRST_RETRY_SECONDS, _MAX_RETRY_SECONDS, _RETRY_FACTOR = 0.24, 30, 1.2
_KILL_SECONDS = 30  # from SIGTERM to SIGKILL
_MAX_ROUND_TRIP_SECONDS = 0.2  # half of which may be the error of an offset
_MAX_MESSAGE_BYTES = 200
_MAX_BACKLOG = 1024  # every node may call the first at once
_RECONNECT_SECONDS = 0.5
_STALL_POLL_SECONDS = 2


class Peers:
    """The sidecars of a job's other nodes."""

    def __init__(
        self, pod: Pod, note: Callable[[Event], None], clock: Callable[[], float], samples: Path
    ) -> None:
        """`note` records an event, and `clock` is the Unix time as the record counts it."""
        self._pod, self._note, self._clock, self._samples = pod, note, clock, samples
        self._has_heard = False

    def start(self) -> None:
        address = os.environ[ADDRESS_VARIABLE]
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        try:
            in_background(
                self._listen, socket.create_server((address, PORT), family=family, backlog=_MAX_BACKLOG)
            )
        except OSError as error:
            self._note(Warned(topic="peers", text=f"this node will not hear if another fails ({error})"))
        if self._pod.rank:
            in_background(self._compare_clocks)
        if self._pod.settings.job.get("stall_timeout"):
            in_background(self._compare_stalls)

    def tell_of_failure(self) -> None:
        if not self._has_heard:
            others = set(range(self._pod.settings.job["nodes"])) - {self._pod.rank}

            def tell() -> None:
                with suppress(KeyError):
                    while True:
                        self._call(others.pop(), has_failed=True)

            # Not a pool, for whose threads this process would wait when it has to go.
            for teller in [in_background(tell) for _ in range(min(len(others), _MAX_CALLS_AT_ONCE))]:
                teller.join()

    def _compare_clocks(self) -> None:
        """Keeps measuring how far this clock is from the first node's, to put failures in order."""
        pauses = backoff(_FIRST_RETRY_SECONDS, _MAX_RETRY_SECONDS, _RETRY_FACTOR)
        while True:
            if (offset := self._call(0, has_failed=False)) is None:
                time.sleep(next(pauses))
            else:
                self._note(ClockCompared(offset=round(offset, 3)))
                time.sleep(_CLOCK_SECONDS)

    def _compare_stalls(self) -> None:
        """A node may be waiting for one at work, so the recorder ends nothing without this word."""
        others = set(range(self._pod.settings.job["nodes"])) - {self._pod.rank}
        while True:
            time.sleep(_STALL_POLL_SECONDS)
            with suppress(OSError, ValueError):
                if self._overdue_ranks() >= 0:
                    answers = list(takewhile(lambda ranks: ranks >= 0, map(self._ask_if_overdue, others)))
                    if len(answers) == len(others):
                        self._note(PeersOverdue(ranks=sum(answers)))

    def _overdue_ranks(self) -> int:
        """How many ranks have outlasted the stall timeout here, or -1 if this node has not."""
        last = SampleFile(self._samples).last()
        return last.row(Overdue).ranks if last and last.rows(Overdue) else -1

    def _ask_if_overdue(self, rank: int) -> int:
        name = self._pod.settings.name
        with socket.create_connection((f"{name}-{rank}.{name}", PORT), _ANSWER_SECONDS) as connection:
            connection.sendall(json.dumps([self._pod.settings.password, self._pod.rank, None]).encode())
            return int(connection.recv(_MAX_MESSAGE_BYTES))

    def _call(self, rank: int, has_failed: bool) -> float | None:
        """Calls another sidecar, and returns how far its clock is ahead of ours if it answered promptly."""
        name = self._pod.settings.name
        message = json.dumps([self._pod.settings.password, self._pod.rank, has_failed]).encode()
        with suppress(OSError, ValueError), _connect(f"{name}-{rank}.{name}") as connection:
            connection.sendall(message)
            asked = self._clock()
            theirs = float(connection.recv(_MAX_MESSAGE_BYTES))
            if (answered := self._clock()) - asked < _MAX_ROUND_TRIP_SECONDS:
                return theirs - (asked + answered) / 2
        return None

    def _listen(self, listener: socket.socket) -> None:
        while True:
            with suppress(OSError, ValueError, TypeError), listener.accept()[0] as connection:
                connection.settimeout(_ANSWER_SECONDS)
                password, rank, has_failed = json.loads(connection.recv(_MAX_MESSAGE_BYTES))
                if hmac.compare_digest(password, self._pod.settings.password):
                    if has_failed and not self._has_heard:
                        self._has_heard = True
                        in_background(self._tear_down, rank)
                    is_about_a_stall = has_failed is None
                    connection.sendall(
                        b"%d" % self._overdue_ranks() if is_about_a_stall else b"%f" % self._clock()
                    )

    def _tear_down(self, failed_rank: int) -> None:
        has_stalled = False  # then there is nothing to wait for, and the failed node can no longer be asked
        with suppress(OSError):
            has_stalled = bool(self._pod.settings.job.get("stall_timeout")) and self._overdue_ranks() >= 0
        time.sleep(0 if has_stalled else self._pod.settings.job["kubernetes"]["teardown_seconds"])
        if not self._pod.has_ended():
            self._note(TornDown(rank=failed_rank))
            stop.send(self._pod.supervisor(), signal.SIGTERM)
            time.sleep(_KILL_SECONDS)
            stop.send(self._pod.supervisor(), signal.SIGKILL)  # the container ends with it


def _connect(host: str) -> socket.socket:
    while True:
        with suppress(ConnectionRefusedError):  # its pod is there, and its sidecar is not listening yet
            return socket.create_connection((host, PORT), _ANSWER_SECONDS)
        time.sleep(_RECONNECT_SECONDS)
