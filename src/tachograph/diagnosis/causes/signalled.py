"""Something sent it a signal."""

from __future__ import annotations

import signal

from tachograph.analysis import thresholds
from tachograph.analysis.deaths import Death, fatal_death
from tachograph.analysis.kills import kernel_kills
from tachograph.analysis.node import NodeModel
from tachograph.analysis.output.final_error import final_error
from tachograph.analysis.run import RunModel
from tachograph.common.errors import exit_code_for
from tachograph.common.units import format_size
from tachograph.diagnosis import wording
from tachograph.diagnosis.rules import Cause
from tachograph.diagnosis.verdict import Facts
from tachograph.record.events import SignalReceived
from tachograph.record.run import ProcessInfo
from tachograph.record.tables import Cgroup

_SLURM = "slurmstepd"
_FROM_SLURM = (
    "Slurm sends signals for `--signal`, for `scancel`, and to tasks that outlast their batch script or a "
    "failed task. It has not said which this was: see `sacct`."
)
_DESPITE_NOHUP = (
    "It started with SIGHUP ignored, as under nohup, but a program such as torchrun then sets a handler of "
    "its own. `tacho run --detach` and tmux keep a closed terminal from sending it."
)
_ADVICE: dict[int, str] = {
    signal.SIGPIPE: "Whatever was reading its output went away.",
    signal.SIGXFSZ: "A file grew past `ulimit -f`: raise that.",
}
_USUAL_ADVICE = (
    "Look for who sent it: a scheduler, a watchdog, a memory monitor such as earlyoom, or a person."
)


def explain(node: NodeModel, run: RunModel) -> Cause | None:
    received = [
        it for it in node.events(SignalReceived) if node.end - it.time <= thresholds.SIGNAL_GRACE_SECONDS
    ]
    death = fatal_death(node) or _obeyed(node, received)
    if death is None:
        return None
    facts: Facts = {"victim": death.process.label} if death.process else {}
    related = [event for event in received if event.number in (death.signal, signal.SIGTERM)]
    sender = related[-1].sender_name if related else None
    if related:
        facts["signal"] = wording.signal_received(node, related[-1])
    if container := wording.platform_exit(node):
        facts["exit"] = container
    if death.signal == signal.SIGKILL:
        facts["memory"] = _why_not_oom(node, death.process)
    advice = _advice(node, death.signal, related)
    reason = f"it got {wording.signal_name(death.signal)}"
    if death.process is node.top and node.status is not None and node.status > 0:
        reason += f", and exited with code {node.status}"
    return Cause("signal", reason, facts, advice, death.process, "Slurm" if sender == _SLURM else None)


def _advice(node: NodeModel, number: int, related: list[SignalReceived]) -> str | None:
    sender = related[-1].sender_name if related else None
    if number == signal.SIGKILL and any(event.number == signal.SIGTERM for event in related):
        return wording.SAVE_SOONER
    if sender == _SLURM:
        return _FROM_SLURM
    if number == signal.SIGHUP and related and related[-1].was_ignored:
        return _DESPITE_NOHUP
    if number == signal.SIGHUP and not node.metadata.get("is_detached") and not node.recording.slurm:
        return "A closed terminal sends this. Use `tacho run --detach` or tmux to outlive one."
    return _ADVICE.get(number) or (None if sender else _USUAL_ADVICE)


def _obeyed(node: NodeModel, received: list[SignalReceived]) -> Death | None:
    """The signal that the job caught, and then left with an exit code."""
    error = final_error(node)
    for event in reversed(received):
        told_of_it = error.quote(rf"SignalException|{wording.signal_name(event.number)}")
        left_quietly = event.number == signal.SIGTERM and not error.message
        if node.status == exit_code_for(event.number) or told_of_it or left_quietly:
            return Death(event.number, node.top)
    return None


def _why_not_oom(node: NodeModel, victim: ProcessInfo | None) -> str:
    if ended := node.platform_exit:
        if ended.oom_killed:
            return f"{ended.by} reports an OOM kill, but there was an earlier one that would account for it."
        return f"{ended.by} reports no OOM kill."
    last_seen = (victim.last_seen if victim else None) or node.end
    if any(last_seen - kill.time < thresholds.NEARBY_KILL_SECONDS for kill in kernel_kills(node)):
        return "There was an OOM kill in the same cgroup around then, but nothing shows it was this process."
    if not any(time >= last_seen and cgroup.oom_kill is not None for time, cgroup in node.cgroup_readings):
        return "No count of OOM kills was recorded after that, so one can be neither shown nor ruled out."
    cgroup = node.samples_alive[-1].row(Cgroup) if node.samples_alive else Cgroup()
    use = ""
    if cgroup.memory_held and cgroup.memory_max:
        use = f", with {format_size(cgroup.memory_held)} of {format_size(cgroup.memory_max)} last seen in use"
    return f"The kernel counted no OOM kill in the job's cgroup then{use}."
