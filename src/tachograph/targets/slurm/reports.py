"""Asks Slurm how it ended a job or a step. No one source is enough.

The notice in the job's log is exact, but a requeued job empties its log. The controller forgets a job
after minutes. The accounting remembers, but lags, and a site need not have it.
"""

from __future__ import annotations

import os
import pwd
import re
import stat
import subprocess
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from tachograph.common.units import MIB
from tachograph.record.events import SlurmEnded
from tachograph.record.slurm import SlurmPlace

_ANSWER_SECONDS = 4  # a task that asks has only until SIGKILL, 30 s by default
_RETRY_SECONDS = 60  # so that a list of runs waits for a dead server once
_LOG_TAIL_BYTES = MIB

_NOTICE = re.compile(
    r"\*\*\* (?:JOB (?P<job>\d+)|STEP (?P<step>\d+\.\d+)) ON \S+ CANCELLED AT (?P<at>[\d-]{10}T[\d:]{8})\S*"
    r"(?: DUE TO (?P<reason>[A-Z ]*[A-Z]))?"
)
_BY_JOB_NOTICE = {
    "TIME LIMIT": "time_limit",
    "PREEMPTION": "preempted",
    "JOB REQUEUE": "requeued",
    "NODE FAILURE": "node_failure",
    None: "cancelled",
}
# A step's notice is the same for its own time limit and the job's. Without a reason it proves nothing, since
# srun also cancels the other tasks when one has failed.
_BY_STEP_NOTICE = _BY_JOB_NOTICE | {"TIME LIMIT": "some_time_limit", None: ""}
_BY_JOB_STATE = {
    "TIMEOUT": "time_limit",
    "PREEMPTED": "preempted",
    "REQUEUED": "requeued",
    "NODE_FAIL": "node_failure",
    "CANCELLED": "cancelled",
}
_BY_STEP_STATE = {"TIMEOUT": "step_time_limit", "OUT_OF_MEMORY": "out_of_memory"}

_silent_since: dict[str, float] = {}


class Answer(NamedTuple):
    """Every ending that Slurm has under the job's id, whichever of its attempts or runs that was."""

    reports: list[SlurmEnded]
    is_complete: bool  # the controller and the accounting have both had their say


def ask(place: SlurmPlace, srun_output: bytes) -> Answer:
    shown = _output("scontrol", "show", "job", str(place.job))
    fields = "--format=JobIDRaw,State,End,TimelimitRaw"
    accounted = _output("sacct", "--noheader", "--parsable2", "--duplicates", fields, f"--jobs={place.job}")
    job, rows = _job_fields(shown or "", place), [line.split("|") for line in (accounted or "").splitlines()]
    reports = [*_from_accounting(rows, place), *_from_controller(job, place)]
    if job.get("JobState") == "RUNNING" and place.step is not None:
        step = _output("scontrol", "show", "step", f"{place.job}.{place.step}")
        if "State=TIMEOUT" in (step or ""):  # it is listed only while it ends
            reports.append(SlurmEnded(how="step_time_limit", ended_at=time.time(), source="controller"))
    # `--signal=B:TERM` leaves the same notice as scancel, in a job that goes on or ends otherwise.
    is_known_better = job.get("JobState", "COMPLETING") != "COMPLETING" or bool(rows and not job)
    for notice in notices(_tail(place.log or job.get("StdErr")) + srun_output, place):
        if notice.how != "cancelled" or not is_known_better:
            reports.append(notice)
    return Answer(reports, shown is not None and accounted is not None)


def notices(log: bytes, place: SlurmPlace) -> Iterator[SlurmEnded]:
    """What slurmstepd wrote of this job and this step, with the node's local time."""
    for notice in _NOTICE.finditer(log.decode(errors="replace")):
        if notice["job"] == str(place.job):
            how = _BY_JOB_NOTICE.get(notice["reason"])
        else:
            how = (
                _BY_STEP_NOTICE.get(notice["reason"])
                if notice["step"] == f"{place.job}.{place.step}"
                else None
            )
        with suppress(ValueError, OverflowError):
            if how:
                ended_at = time.mktime(time.strptime(notice["at"], "%Y-%m-%dT%H:%M:%S"))
                yield SlurmEnded(how=how, ended_at=ended_at, source="log")


def _from_accounting(rows: list[list[str]], place: SlurmPlace) -> Iterator[SlurmEnded]:
    own_step = f"{place.job}.{'batch' if place.step is None else place.step}"
    for name, status, end, minutes in (row for row in rows if len(row) == 4 and row[2].isdecimal()):
        state, _, uid = status.partition(" by ")
        if name == str(place.job):
            how = _BY_JOB_STATE.get(state)
        elif name == own_step:
            how = "step_cancelled" if uid else _BY_STEP_STATE.get(state)
        else:
            continue
        if how:
            limit = int(minutes) * 60 if minutes.isdecimal() else None
            yield SlurmEnded(how=how, ended_at=int(end), source="accounting", user=_user(uid), limit=limit)


def _job_fields(shown: str, place: SlurmPlace) -> dict[str, str]:
    """An array's id is also its last task's, and then all its tasks are shown."""
    for job in shown.split("\n\n"):
        first_line, _, rest = job.strip().partition("\n")
        if first_line.startswith(f"JobId={place.job} "):
            fields = dict(reversed(re.findall(r"(?<!\S)(\w+)=(\S*)", rest)))
            return fields | dict(re.findall(r"^ *(StdErr)=(.*)", rest, re.MULTILINE))
    return {}


def _from_controller(job: dict[str, str], place: SlurmPlace) -> Iterator[SlurmEnded]:
    # While a job's processes are being ended, its state is only COMPLETING.
    how = "time_limit" if job.get("Reason") == "TimeLimit" else _BY_JOB_STATE.get(job.get("JobState", ""))
    is_preempted = job.get("PreemptTime", "").isdecimal()
    for what, field in [
        ("preempted" if is_preempted else how, "EndTime"),
        ("preempted", "PreemptTime"),  # the start of any grace time
        ("requeued" if job.get("Restarts") == str(place.restarts + 1) else None, "SubmitTime"),
    ]:
        if what and job.get(field, "").isdecimal():
            limit = _seconds(job.get("TimeLimit", ""))
            yield SlurmEnded(how=what, ended_at=int(job[field]), source="controller", limit=limit)


def _seconds(limit: str) -> int | None:
    if not (parts := re.fullmatch(r"(?:(\d+)-)?(\d+):(\d+):(\d+)", limit)):
        return None
    days, hours, minutes, seconds = map(int, parts.groups("0"))
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


def _user(uid: str) -> str | None:
    if not uid.isdecimal():
        return None
    try:
        return pwd.getpwuid(int(uid)).pw_name
    except KeyError:
        return f"uid {uid}"


def _tail(path: str | None) -> bytes:
    with suppress(OSError, ValueError):
        if path and stat.S_ISREG((status := os.stat(path)).st_mode):
            with open(path, "rb") as log:
                log.seek(max(0, status.st_size - _LOG_TAIL_BYTES))
                return log.read(_LOG_TAIL_BYTES)
    return b""


def _output(*command: str) -> str | None:
    """What one of Slurm's commands prints, or None if it fails. An unknown job is no failure."""
    if time.monotonic() - _silent_since.get(command[0], -_RETRY_SECONDS) < _RETRY_SECONDS:
        return None
    env = {name: value for name, value in os.environ.items() if not name.startswith(("SACCT_", "SCONTROL_"))}
    try:
        done = subprocess.run(
            command,
            env=env | {"SLURM_TIME_FORMAT": "%s"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_ANSWER_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        _silent_since[command[0]] = time.monotonic()
        return None
    except OSError:
        return None
    if done.returncode and not re.search(rb"Invalid job id|accounting storage is disabled", done.stderr):
        return None
    return done.stdout.decode(errors="replace")
