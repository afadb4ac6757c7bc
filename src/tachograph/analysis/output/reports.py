"""Errors that only report another process's trouble, and what they tell of that process."""

from __future__ import annotations

import re
import signal
from typing import NamedTuple

from tachograph.analysis.output.messages import ErrorMessage

# What a launcher that prints no traceback says as it gives up: DeepSpeed, Lightning, Open MPI, MPICH, srun.
LAUNCHERS_LINE = re.compile(
    r"exits with return code = |Child process with PID \d+ terminated with code"
    r"|(?:mpirun|mpiexec|prterun) (?:detected that one or more|noticed that process|has exited due to)"
    r"|BAD TERMINATION OF ONE OF YOUR|^srun: error: .*: tasks? [\d,-]+: "
)
_OF_A_LAUNCHER = re.compile(
    rf"ChildFailedError|ProcessExitedException|CalledProcessError|{LAUNCHERS_LINE.pattern}"
)
_WORKER = r"(?:worker|child|process|proc|rank|engine|enginecore|executor|actor|server|producer|thread)"
_OF_A_DEATH = re.compile(
    r"BrokenProcessPool|TerminatedWorker|ActorDied|WorkerCrashed|RayActorError|KilledWorker|EngineDead"
    r"|ConnectionReset|BrokenPipe|EOFError"
    r"|(?i:exited unexpectedly|killed by signal|root cause|(?:exit|return) ?(?:code|status)\W+-?[1-9]"
    # "failed to" tells of the process's own attempt.
    rf"|{_WORKER}(?:e?s)?\b(?: \S+){{0,3}} (?:died|dead|crashed|exited|killed|failed(?! to (?!start))))"
)
_CHECKS_A_CHILD = re.compile(r"exitcode|returncode|is_alive\(")
_OF_A_WAIT = re.compile(r"(?i)timed? ?out(?!['=])|Connection (?:reset|closed|refused)|queue\.Empty")
_LOST_A_PEER = re.compile(
    r"(?i)remote process exited|ncclRemoteError|Rendezvous\w*Error|DistNetworkError|DistStoreError"
)
# A file or a download can end like this too, so it counts only beside a sign of a peer.
_CUT_OFF = re.compile(
    r"(?i)timed? ?out|connection ?(?:reset|closed|refused|aborted)|broken ?pipe|EOFError|failed to recv"
)
_OF_A_PEER = re.compile(r"(?i)gloo|nccl|c10d|TCPStore|torch[/.]distributed|collective operation|by peer")

_ROOT_CAUSE = "Root Cause (first observed"
_CODE = r"(?P<code>-?\d{1,3})\b"
_PID = r"(?P<pid>\d{1,9})\b"
_RANK = r"(?P<rank>\d{1,9})\b"
_EXITS = [
    re.compile(pattern, re.MULTILINE)
    for pattern in (
        rf"rank +: {_RANK}.*(?:\n +exitcode +: {_CODE} \(pid: {_PID})?",
        rf"DataLoader worker \(pid {_PID}\) is killed by signal: (?P<signal>[A-Za-z ]+)",
        rf"DataLoader worker \(pid(?:\(s\))? {_PID}\) exited unexpectedly",
        rf"Signal \d+ \((?P<signal>SIG\w+)\) received by PID {_PID}",
        rf"process (?P<local_rank>\d{{1,9}}) terminated with (?:signal (?P<signal>SIG\w+)|exit code {_CODE})",
        r"(?i:exit|return) ?code\W+(?P<code>-\d{1,2})\)?(?:[,.]|$)",
        r"died with <Signals\.(?P<signal>SIG\w+)",
        rf"(?:'--local_rank=(?P<local_rank>\d{{1,9}})'.*)?\] exits with return code = {_CODE}",
        rf"(?:\[rank: {_RANK}\] )?Child process with PID {_PID} terminated with code {_CODE}",
        rf"process rank {_RANK} with PID \d+ on node \S+ exited on signal \d+ \((?P<signal>[A-Za-z ]+)",
        rf"(?:line \d+: +{_PID} |^)"
        r"(?P<signal>Killed|Segmentation fault|Bus error|Illegal instruction|Aborted)\b",
    )
]
_SIGNALS = {
    **{found.name: found.value for found in signal.Signals},
    "Killed": signal.SIGKILL,
    "Segmentation fault": signal.SIGSEGV,
    "Bus error": signal.SIGBUS,
    "Illegal instruction": signal.SIGILL,
    "Floating point exception": signal.SIGFPE,
    "Aborted": signal.SIGABRT,
}


class ReportedExit(NamedTuple):
    """The end of a process, as its parent tells it."""

    status: int | None  # the exit code, or minus the signal
    pid: int | None
    rank: int | None
    local_rank: int | None


def is_secondary(message: ErrorMessage) -> bool:
    """Whether the trouble may be another process's, as with a time-out."""
    return reports_a_death(message) or bool(_OF_A_WAIT.search(message.summary))


def reports_a_death(message: ErrorMessage) -> bool:
    """Whether it says that another process has ended, or can no longer be reached."""
    raised_at = message.frames[-1].source if message.frames else None
    return (
        is_a_launchers(message)
        or is_about_a_lost_peer(message)
        or bool(_OF_A_DEATH.search(message.summary) or _CHECKS_A_CHILD.search(raised_at or ""))
        or bool(exits_in(message))
    )


def is_a_launchers(message: ErrorMessage) -> bool:
    return bool(_OF_A_LAUNCHER.search(message.headline))


def is_about_a_lost_peer(message: ErrorMessage) -> bool:
    text = message.summary
    # Only the innermost frame, since a wrapper such as FSDP is among the callers of a model's own code.
    raised_in = message.frames[-1].file if message.frames else ""
    is_cut_off = _CUT_OFF.search(text) and _OF_A_PEER.search(f"{text} {raised_in}")
    return bool(is_cut_off or _LOST_A_PEER.search(text)) and "DataLoader" not in text


def exits_in(message: ErrorMessage) -> list[ReportedExit]:
    # Before its root cause, torchrun lists the ranks that it has ended itself.
    text = message.text.rpartition(_ROOT_CAUSE)[2] if message.is_envelope else message.summary
    exits = []
    for found in (found.groupdict() for pattern in _EXITS for found in pattern.finditer(text)):
        status, pid, rank, local_rank = (
            int(found[name]) if found.get(name) else None for name in ("code", "pid", "rank", "local_rank")
        )
        if number := _SIGNALS.get(found.get("signal") or ""):
            status = -number
        exits.append(ReportedExit(status, pid, rank, local_rank))
    return exits


def is_at_its_root_cause(message: ErrorMessage) -> bool:
    """Whether torchrun's summary has come to the rank that it blames."""
    return _ROOT_CAUSE in message.text
