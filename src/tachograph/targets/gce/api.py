"""Calls to Google, with failures in the user's terms."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any, TypeVar

from tachograph.common.errors import TachoError
from tachograph.common.retry import backoff
from tachograph.targets.base import Unreachable
from tachograph.targets.gce import library
from tachograph.targets.gce.address import Address

Result = TypeVar("Result")

_ANSWER_SECONDS = 30
# The library's own retries would go on for ten minutes.
ONCE: dict[str, Any] = {"retry": None, "timeout": _ANSWER_SECONDS}
_WAIT_SECONDS = 150  # Google answers a wait within two minutes, finished or not
_OPERATION_SECONDS = 600
_CONTENTION_SECONDS = 120  # for which a lost race is run again
_MAX_TRANSIENT_FAULTS = 4
_FIRST_RETRY_SECONDS, _MAX_RETRY_SECONDS = 0.2, 4
_CONTENTION_SIGNS = ("is not ready", "rate limit exceeded", "quota exceeded for quota metric")


class GoogleApiError(TachoError):
    """A request that Google refused. `is_race` means that it may succeed if it is repeated."""

    def __init__(self, doing: str, status: int, reason: str) -> None:
        self.status = status
        self.is_race = status in (409, 412, 429) or any(sign in reason.lower() for sign in _CONTENTION_SIGNS)
        remedy = ". Check the account's roles in this project" if status == 403 and not self.is_race else ""
        super().__init__(f"Google refused to {doing}: {reason.rstrip('.')}{remedy}")


def call(doing: str, attempt: Callable[[], Result]) -> Result:
    """Makes a request, and repeats it after a lost race or a transient fault.

    So it must read afresh each time.
    """
    deadline, faults = time.monotonic() + _CONTENTION_SECONDS, 0
    pauses = backoff(_FIRST_RETRY_SECONDS, _MAX_RETRY_SECONDS, jitter=True)
    while True:
        try:
            with _translated(doing):
                return attempt()
        except GoogleApiError as error:
            if not error.is_race or time.monotonic() > deadline:
                raise
        except Unreachable:
            if (faults := faults + 1) == _MAX_TRANSIENT_FAULTS:
                raise
        time.sleep(next(pauses))


@contextmanager
def _translated(doing: str) -> Iterator[None]:
    library.load()
    from google.api_core.exceptions import GoogleAPICallError
    from google.auth.exceptions import GoogleAuthError, TransportError

    try:
        yield
    except GoogleAPICallError as error:
        status = int(error.code or 500)
        reason = str(error.message).split(": ", 1)[-1]  # after the method and URL
        if status >= 500:
            raise Unreachable(f"Google failed to {doing}: {reason}") from None
        raise GoogleApiError(doing, status, reason) from None
    except (OSError, TransportError) as error:
        raise Unreachable(
            f"Google's API did not answer ({type(error).__name__}), when asked to {doing}"
        ) from None
    except GoogleAuthError as error:
        raise TachoError(
            f"Google's credentials are missing or out of date ({error}): "
            "run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS"
        ) from None


def finish(address: Address, doing: str, operation: Any) -> None:
    """Waits for an operation, and raises its error.

    It does not use `operation.result()`, whose own client ignores the endpoint that ours was given.
    """
    operations = library.compute("zone_operations")
    where = {"project": address.project, "zone": address.zone, "operation": operation.name}
    deadline = time.monotonic() + _OPERATION_SECONDS
    while not is_done(operation):
        if time.monotonic() > deadline:
            raise TachoError(f"Google is taking too long to {doing}: look up {operation.name} in its console")
        operation = call(doing, lambda: operations.wait(**where, retry=None, timeout=_WAIT_SECONDS))
    if errors := operation.error.errors:
        reason = "; ".join(error.message or error.code for error in errors)
        raise GoogleApiError(doing, operation.http_error_status_code, reason)


def is_done(operation: Any) -> bool:
    return bool(operation.status == type(operation).Status.DONE)


def operations_on(address: Address, instance_id: int) -> list[Any]:
    """An instance's operations, oldest first. Google keeps them for some days, even after a deletion."""
    request = {"project": address.project, "zone": address.zone, "filter": f"targetId = {instance_id}"}
    found = call(
        f"list what happened to {address.instance}",
        lambda: list(library.compute("zone_operations").list(request, **ONCE)),
    )
    return sorted(found, key=lambda operation: seconds_of(operation.insert_time))


def seconds_of(timestamp: str) -> float:
    return datetime.fromisoformat(timestamp.replace("Z", "+00:00")).timestamp() if timestamp else 0
