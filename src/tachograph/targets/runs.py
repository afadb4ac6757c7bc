"""Acting on a run that has been started, here or on a target."""

from __future__ import annotations

import os
import signal
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from tachograph.common.errors import TachoError
from tachograph.record import launchers, store
from tachograph.record.events import GpuQueued, JobStarted, OutOfReach, StillAlive
from tachograph.record.home import is_foreign, runs_folder
from tachograph.record.placement import Placement
from tachograph.record.run import PROOFS_OF_END, Recording, StoredRun
from tachograph.recorder import post_mortem, stop
from tachograph.targets.addresses import open_target
from tachograph.targets.base import RemoteRequest, Target, Unreachable
from tachograph.targets.protocol import mirror
from tachograph.targets.slurm import endings
from tachograph.targets.slurm.stop import stop_steps

_POLL_SECONDS = 0.02
_PULL_SECONDS = 0.2
_CLOSING_SECONDS = 5  # for a recorder to write what has just happened
_RETRY_SECONDS = 20  # before an unreachable target is asked again
_WITHDRAWAL_SECONDS = 10  # the grace of a job whose launch was interrupted

# So that a list of runs waits for a dead machine once, and not for each of them.
_last_failures: dict[str, tuple[float, str]] = {}


def recordings_of(run: StoredRun, refresh: bool = True) -> list[Recording]:
    """A run's recordings, with the news from its targets and a post-mortem of any killed recorder here."""
    if run.is_foreign:  # nothing is contacted, signalled or read because another user's record names it
        return run.recordings()
    failures = {found.target: _refresh(found) for found in unfinished(run)} if refresh else {}
    recordings = endings.examine(run, [post_mortem.examine(recording) for recording in run.recordings()])
    for recording in recordings:
        target = (recording.mirror or {}).get("target")
        if target and (reason := failures.get(target)) and recording.is_running:
            recording.events.insert(0, OutOfReach(reason=reason))
    if not recordings and any(failures.values()):
        raise TachoError(f"nothing of {run.name} is here yet, and {next(filter(None, failures.values()))}")
    return recordings


def target_of(placement: Placement) -> Target:
    """A placement's target, for a run in the user's own store only.

    A folder from someone else could name any host to contact, and any command to run at its end.
    """
    check_own(placement.run_folder)
    home = placement.run_folder.resolve().parent
    if home != Path(runs_folder()).resolve():
        raise TachoError(
            f"{placement.target} is not contacted for a run outside your store: if it is yours, "
            f"set TACHO_HOME={home.parent}"
        )
    return open_target(placement.target)


def check_own(run_folder: Path) -> None:
    if is_foreign(run_folder):
        raise TachoError(f"{run_folder.name} is another user's run, which you can only read")


def unfinished(run: StoredRun) -> list[Placement]:
    return [placement for placement in run.placements() if not placement.is_complete and not run.is_foreign]


def _within_reach(run: StoredRun) -> list[Placement]:
    return [placement for placement in unfinished(run) if not placement.is_another_nodes]


def pull(placement: Placement, wait_seconds: float = 0) -> None:
    # While it is being launched, the target may not have heard of it yet.
    is_starting = bool(launchers.pids(placement.run_folder))
    if not target_of(placement).pull(placement, wait_seconds) and not is_starting:
        mirror.close(placement)
        placement.is_complete = True
        placement.save()


def _refresh(placement: Placement) -> str | None:
    """Pulls a placement's record, and returns the reason if that failed."""
    when, reason = _last_failures.get(placement.target, (0, None))
    if reason and time.monotonic() - when < _RETRY_SECONDS:
        return reason
    try:
        pull(placement)
    except (TachoError, OSError) as error:
        if isinstance(error, Unreachable):
            _last_failures[placement.target] = time.monotonic(), str(error)
        return str(error)
    return None


def ask(run: StoredRun, request: RemoteRequest, only: list[Placement] | None = None) -> list[Any]:
    """The answers of all its live nodes on targets, asked together, since ranks wait for each other."""
    placements = unfinished(run) if only is None else only
    if len(placements) == 1:
        return target_of(placements[0]).ask(placements[0], request)
    with ThreadPoolExecutor(max(1, len(placements))) as pool:
        each = pool.map(lambda placement: target_of(placement).ask(placement, request), placements)
        return [answer for answers in each for answer in answers]


def signal_run(run: StoredRun, number: int, only: list[Placement] | None = None) -> None:
    """Sends a signal, as if to a `tacho run` beside the job."""
    for recording in run.recordings(of=only):
        if recording.is_here and (start := _await_start(recording)):
            stop.send({start.supervisor: start.supervisor_start_ticks}, number)
    ask(run, {"kind": "signal", "number": number}, _within_reach(run) if only is None else only)


def _await_start(recording: Recording) -> JobStarted | GpuQueued | None:
    """The event of the job's start. A job runs, and may be announced, a moment before that is on disk."""
    deadline = time.monotonic() + _CLOSING_SECONDS
    while not (start := recording.first(JobStarted) or recording.first(GpuQueued)):
        if not recording.is_being_written() or time.monotonic() > deadline:
            break
        time.sleep(_POLL_SECONDS)
        del recording.events
    return start


def _stop_here(recording: Recording, grace: float) -> None:
    _await_start(recording)
    stop.stop(recording, grace)


def stop_run(run: StoredRun, grace: float) -> bool:
    """Stops all that can be reached of a run, and returns whether there was anything to stop."""
    check_own(run.folder)
    was_starting = _end_launches(run)
    has_targets = bool(unfinished(run))
    stopped_there = any(ask(run, {"kind": "stop", "grace": grace}, _within_reach(run)))
    live = [
        found
        for found in recordings_of(run)
        if (found.is_running or found.first(StillAlive)) and (found.is_here or not has_targets)
    ]
    with ThreadPoolExecutor(max(1, len(live))) as pool:
        list(pool.map(lambda recording: _stop_here(recording, grace), stop_steps(live, grace)))
    deadline = time.monotonic() + _CLOSING_SECONDS
    while time.monotonic() < deadline and any(recording.is_being_written() for recording in live):
        time.sleep(_POLL_SECONDS)
    with suppress(TachoError):
        while stopped_there and time.monotonic() < deadline and (placements := _within_reach(run)):
            pull(placements[0], _PULL_SECONDS)
    return was_starting or stopped_there or bool(live)


def check_none_is_left(run: StoredRun) -> None:
    """Raises if a part of the run that `stop_run` has no way to reach may still be running."""
    for placement in run.placements():
        recordings = run.recordings(of=[placement])
        if placement.is_another_nodes and any(it.is_running for it in recordings):
            raise TachoError(f"{run.name} is still running on {placement.node}: run `tacho stop` there")
        if placement.state.get("has_no_record") and not any(it.has(*PROOFS_OF_END) for it in recordings):
            pids = "".join(f" (pid {start.pid})" for it in recordings if (start := it.first(JobStarted)))
            raise TachoError(
                f"{placement.target} has no record of {run.name}, and so cannot stop it: "
                f"if it is still running there{pids}, end it by hand"
            )


def withdraw(run: StoredRun, placements: list[Placement]) -> None:
    """Stop what a launch that was interrupted may have started, and leave the run's other nodes alone."""
    ask(run, {"kind": "stop", "grace": _WITHDRAWAL_SECONDS}, placements)
    for recording in run.recordings(of=placements):
        if recording.is_here and recording.is_running:
            _stop_here(recording, _WITHDRAWAL_SECONDS)


def _end_launches(run: StoredRun) -> bool:
    pids = launchers.pids(run.folder)
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGTERM)
    deadline = time.monotonic() + _WITHDRAWAL_SECONDS
    while pids and launchers.pids(run.folder) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
    return bool(pids)


def ended_before(seconds_ago: float) -> Iterator[StoredRun]:
    for run in store.all_runs():
        with suppress(TachoError):  # a damaged one may be running, and must not keep the others
            if not run.is_foreign and run.created_at < time.time() - seconds_ago:
                recordings = recordings_of(run)
                ended_at = max(map(_ended_at, recordings), default=0)
                if ended_at < time.time() - seconds_ago and not is_under_way(run):
                    yield run


def _ended_at(recording: Recording) -> float:
    """When a recording ended. A copy's files do not tell, being only as old as the pull."""
    if recording.mirror:
        return recording.started_at + post_mortem.last_moment(recording)
    return recording.last_written_at()


def is_under_way(run: StoredRun) -> bool:
    return run.is_starting or any(recording.is_running for recording in run.recordings())


def remove(chosen: list[StoredRun], force: bool = False) -> Iterator[StoredRun]:
    """Removes runs here and on their targets, or none if one is running.

    `force` skips what is out of reach.
    """
    for run in chosen:
        check_own(run.folder)
        try:
            for placement in unfinished(run):
                pull(placement)
        except TachoError as error:
            _give_up(run, error, force)
        else:
            if is_under_way(run):
                raise TachoError(f"{run.name} is running: end it first with `tacho stop {run.id}`")
    for run in {run.folder.resolve(): run for run in chosen}.values():
        try:
            for placement in run.placements():
                target_of(placement).remove(placement)
        except TachoError as error:
            _give_up(run, error, force)
        store.remove(run)
        yield run


def _give_up(run: StoredRun, error: TachoError, force: bool) -> None:
    if not force:
        raise TachoError(f"{error}. To remove only what is here of {run.name}, add --force") from None
