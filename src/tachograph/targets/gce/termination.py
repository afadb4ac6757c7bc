"""What Google's own log says became of the instance under a job, added to the copy of the job's record."""

from __future__ import annotations

import json
import signal
import time
from contextlib import suppress
from typing import Any, NamedTuple

from tachograph.common.errors import TachoError, exit_code_for
from tachograph.record import layout
from tachograph.record.events import (
    ContainerExited,
    Event,
    Evicted,
    JobExited,
    SignalReceived,
    Unobserved,
)
from tachograph.record.placement import Placement
from tachograph.record.run import Recording, StoredRun
from tachograph.targets.gce import api
from tachograph.targets.gce.address import Address

# Not target.jsonl, which a container on the instance has a copy of here.
_EVENTS = "compute_engine" + layout.EVENTS_SUFFIX
_TIME_LIMITS = {
    "compute.instances.deferredStop": "Compute Engine stopped {} at its run-time limit",
    "compute.instances.deferredDelete": "Compute Engine deleted {} at its run-time limit",
}
_LIMIT_ADVICE = "Raise the instance's --max-run-duration or --termination-time, and resume from a checkpoint."
_EVICTIONS = _TIME_LIMITS | {
    "compute.instances.preempted": "Compute Engine preempted {}",
    "compute.instances.hostError": "the host of {} failed",
    "compute.instances.terminateOnHostMaintenance": "Compute Engine stopped {} for maintenance of its host",
}
_OTHER_ENDS = {
    "stop": "{} was stopped",
    "delete": "{} was deleted",
    "reset": "{} was reset",
    "compute.instances.guestTerminate": "{} shut itself down",
}
_SHUTDOWN_SECONDS = 45  # how far the log's entry may trail the job's last sign of life


class Absence(NamedTuple):
    """Why the rest of a record cannot be had."""

    reason: str
    is_for_good: bool = False


def has_ended(address: Address, placement: Placement) -> bool:
    """Whether the instance went down under the job, though it may be up again."""
    return any(_first_end(address, placement, recording) for recording in _recordings(placement))


def record(address: Address, placement: Placement, absence: Absence | None) -> None:
    """Writes what became of the instance into the record's copy, in place of what an earlier call found."""
    for recording in _recordings(placement):
        path, event = recording.folder / _EVENTS, _event(address, placement, recording, absence)
        if event:
            line = json.dumps(event.as_json())
            layout.write_atomically(str(path), f"{line}\n".encode())
        else:
            path.unlink(missing_ok=True)


def _event(
    address: Address, placement: Placement, recording: Recording, absence: Absence | None
) -> Event | None:
    ending = _ending(recording)
    by_sigterm = isinstance(ending, JobExited) and ending.status == -signal.SIGTERM
    # A shutdown sends SIGTERM first, so a job may have recorded an end that was not its own.
    if ending and not recording.first(SignalReceived) and not by_sigterm:
        return None
    end, heard_at = _first_end(address, placement, recording), recording.started_at + _last_heard(recording)
    if end and (ending or not absence):  # the record is whole, so what came long after it is not its concern
        silence = _SHUTDOWN_SECONDS + (0 if ending else recording.metadata["interval"])
        end = end if api.seconds_of(end.insert_time) - heard_at <= silence else None
    notes = _notes(placement, absence, heard_at) if absence and not ending else []
    reason = absence and absence.reason
    if end:
        kind, when = end.operation_type, _clock(api.seconds_of(end.insert_time))
        if kind in _EVICTIONS:
            detail = ". ".join([f"The operation {kind} at {when}", *notes]) + "."
            reason = _EVICTIONS[kind].format(address.instance)
            at = max(heard_at, 0 if ending else api.seconds_of(end.insert_time)) - recording.started_at
            is_limit = kind in _TIME_LIMITS
            advice = _LIMIT_ADVICE if is_limit else None
            return Evicted(
                time=at,
                by="Compute Engine",
                reason=reason,
                detail=detail,
                advice=advice,
                is_time_limit=is_limit,
            )
        who = f" by {end.user}" if end.user not in ("", "system") else ""
        reason = f"{_OTHER_ENDS[kind].format(address.instance)} at {when}{who}"
    if reason and not ending:
        return Unobserved(
            time=_last_heard(recording), subject="the job's end", reason=". ".join([reason, *notes])
        )
    return None


def _ending(recording: Recording) -> Event | None:
    """The job's own ending.

    An OOM kill that took a container's recorder is one; a shutdown's SIGKILL is not.
    """
    reported = recording.first(ContainerExited)
    is_oom_kill = reported and reported.oom_killed and reported.status == exit_code_for(signal.SIGKILL)
    return recording.ending or (reported if is_oom_kill else None)


def _notes(placement: Placement, absence: Absence, heard_at: float) -> list[str]:
    doubt = f"The job was running when last heard from, at {_clock(heard_at)}, and may have ended since"
    remedy = f"Once the instance is up, `tacho fetch {placement.run_id}` brings the rest of its record"
    return [doubt] if absence.is_for_good else [doubt, remedy]


def _first_end(address: Address, placement: Placement, recording: Recording) -> Any:
    # Then the verdict claims nothing. A job that has a status of its own does not wait on Google for it.
    with suppress(TachoError if _ending(recording) else api.GoogleApiError):
        for operation in api.operations_on(address, placement.state["instance_id"]):
            is_end = operation.operation_type in _EVICTIONS | _OTHER_ENDS and not operation.error.errors
            if is_end and api.seconds_of(operation.insert_time) >= recording.started_at:
                return operation
    return None


def _recordings(placement: Placement) -> list[Recording]:
    return StoredRun.open(placement.run_folder).recordings(of=[placement])


def _last_heard(recording: Recording) -> float:
    last = recording.samples.last()
    times = (event.time for event in recording.events if not isinstance(event, Evicted))
    return float(max([last.time if last else 0, *times]))


def _clock(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))
