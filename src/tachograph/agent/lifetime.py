"""The agent's threads end together: at a signal, or when one of them fails."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from tachograph.cluster.api import ApiError
from tachograph.common.retry import backoff

Result = TypeVar("Result")

log = logging.getLogger("tacho agent")

_POLL_SECONDS = 0.2
_FIRST_RETRY_SECONDS, _MAX_RETRY_SECONDS = 0.2, 10
# A server that has just come back refuses everyone until it has read its RBAC rules.
_RESTART_SECONDS = 30


class AgentStopped(Exception):
    """The agent has been told to stop."""


class Lifetime:
    """Starts the agent's threads, and ends their pauses when the agent ends."""

    def __init__(self) -> None:
        self._end: Exception | None = None

    def end(self, error: Exception | None = None) -> None:
        """Ends the agent. It takes no lock, so a signal handler may call it."""
        self._end = self._end or error or AgentStopped()

    def pause(self, seconds: float = _POLL_SECONDS) -> None:
        """Sleeps, and raises what ended the agent if anything has."""
        deadline = time.monotonic() + seconds
        while self._end is None and (left := deadline - time.monotonic()) > 0:
            time.sleep(min(left, _POLL_SECONDS))
        if self._end:
            raise self._end

    def spawn(self, work: Callable[[], object]) -> None:
        def guarded() -> None:
            try:
                work()
            except Exception as error:
                self.end(error)

        # A daemon, since a call into the GPU driver may never return.
        threading.Thread(target=guarded, daemon=True).start()

    def persist(self, attempt: Callable[[], Result], through_refusals: bool = False) -> Result:
        """Tries until the API server answers, or with `through_refusals`, until it agrees."""
        # With jitter, or every node would return to a restarted server at once.
        pauses = backoff(_FIRST_RETRY_SECONDS, _MAX_RETRY_SECONDS, jitter=True)
        complaint, lenient_until = None, 0.0
        while True:
            try:
                return attempt()
            except ApiError as error:
                if error.is_transient:
                    lenient_until = time.monotonic() + _RESTART_SECONDS
                elif not through_refusals and time.monotonic() > lenient_until:
                    raise
                if complaint != (complaint := str(error)):
                    log.warning("%s; trying again", complaint)
            self.pause(next(pauses))
