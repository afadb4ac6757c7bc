"""Something sent it a signal."""

from __future__ import annotations

import signal

from tachograph.common.units import format_duration, format_size
from tachograph.diagnosis.deaths import Death, fatal_death
from tachograph.diagnosis.evidence import Evidence, signal_name
from tachograph.diagnosis.kills import kernel_kills
from tachograph.diagnosis.last_words import last_words
from tachograph.diagnosis.verdict import Cause, Facts
from tachograph.record.events import Event
from tachograph.record.run import ProcessInfo
from tachograph.record.tables import Cgroup

_KILLERS = {"slurmstepd": "Slurm"}
GRACE_SECONDS = 120
_ADVICE: dict[int, str] = {
    signal.SIGHUP: "A closed terminal sends this. Use `tacho run --detach`, tmux or nohup to outlive one.",
    signal.SIGPIPE: "Whatever was reading its output went away.",
    signal.SIGXFSZ: "A file grew past `ulimit -f`: raise that.",
}
AFTER_SIGTERM = (
    "A scheduler sends SIGKILL to a job that outlasts its SIGTERM. Save and exit sooner, or ask for a "
    "longer grace period."
)
_USUAL_ADVICE = (
    "Look for who sent it: a scheduler, a watchdog, a memory monitor such as earlyoom, or a person."
)


def explain(evidence: Evidence) -> Cause | None:
    received = [event for event in evidence.events("signal") if evidence.end - event["time"] <= GRACE_SECONDS]
    death = fatal_death(evidence) or _obeyed(evidence, received)
    if death is None:
        return None
    facts: Facts = {"victim": death.process.label} if death.process else {}
    related = [event for event in received if event["number"] in (death.signal, signal.SIGTERM)]
    if related:
        facts["signal"] = describe_received(evidence, related[-1])
    if container := describe_exit(evidence):
        facts["exit"] = container
    if death.signal == signal.SIGKILL:
        facts["memory"] = _why_not_oom(evidence, death.process)
    advice = _ADVICE.get(death.signal) or (None if related and related[-1]["sender_name"] else _USUAL_ADVICE)
    if death.signal == signal.SIGKILL and any(event["number"] == signal.SIGTERM for event in related):
        advice = AFTER_SIGTERM
    killer = _KILLERS.get(related[-1]["sender_name"]) if related else None
    reason = f"it got {signal_name(death.signal)}"
    return Cause("signal", reason, facts, advice, evidence.victim(death.process), killer)


def describe_received(evidence: Evidence, event: Event) -> str:
    sender = ", ".join(filter(None, (f"pid {event['sender_pid']}", event["sender_name"])))
    origin = (
        f" from {sender}" if event["sender_pid"] else " from the terminal" if event["from_terminal"] else ""
    )
    before = format_duration(max(0, evidence.end - event["time"]))
    return f"{signal_name(event['number'])} came{origin}, {before} before the end."


def describe_exit(evidence: Evidence) -> str | None:
    """The platform's word on an end that the recorder did not see."""
    ended = evidence.container_exit
    if ended is None or evidence.ending:
        return None
    return f"It ended along with the recorder. {ended['by']} gives its exit code as {ended['status']}."


def _obeyed(evidence: Evidence, received: list[Event]) -> Death | None:
    """It caught the signal, and left with an exit code."""
    for event in reversed(received):
        told_of_it = last_words(evidence).quote(rf"SignalException|{signal_name(event['number'])}")
        left_quietly = event["number"] == signal.SIGTERM and not last_words(evidence).final
        if evidence.status == 128 + event["number"] or told_of_it or left_quietly:
            return Death(event["number"], evidence.top)
    return None


def _why_not_oom(evidence: Evidence, victim: ProcessInfo | None) -> str:
    if (ended := evidence.container_exit) and not evidence.ending:
        if ended["oom_killed"]:
            return (
                f"{ended['by']} reports an OOM kill, but there was an earlier one that would account for it."
            )
        return f"{ended['by']} reports no OOM kill."
    last_seen = (victim.last_seen if victim else None) or evidence.end
    if any(last_seen - kill.time < 10 for kill in kernel_kills(evidence)):
        return "There was an OOM kill in the same cgroup around then, but nothing shows it was this process."
    if not any(
        time >= last_seen and cgroup.oom_kill is not None for time, cgroup in evidence.cgroup_readings
    ):
        return "No count of OOM kills was recorded after that, so one can be neither shown nor ruled out."
    cgroup = evidence.samples_alive[-1].row(Cgroup) if evidence.samples_alive else Cgroup()
    use = ""
    if cgroup.memory_held and cgroup.memory_max:
        use = f", with {format_size(cgroup.memory_held)} of {format_size(cgroup.memory_max)} last seen in use"
    return f"The kernel counted no OOM kill in the job's cgroup then{use}."
