"""The job was ended on purpose: by its user, by tacho, or by its platform."""

from __future__ import annotations

import signal

from tachograph.analysis import thresholds
from tachograph.analysis.node import NodeModel
from tachograph.analysis.output.final_error import final_error
from tachograph.analysis.output.first_error import error_before_teardown
from tachograph.analysis.output.messages import excerpt
from tachograph.analysis.profile import gpu
from tachograph.analysis.run import RunModel
from tachograph.common.errors import exit_code_for
from tachograph.common.units import format_duration, format_size
from tachograph.diagnosis import wording
from tachograph.diagnosis.gpu_facts import holder_facts
from tachograph.diagnosis.rules import Cause, Supporting
from tachograph.diagnosis.verdict import Facts
from tachograph.gpus.grant import framework_pool
from tachograph.record.events import (
    Evicted,
    GpuFound,
    GpuShareExceeded,
    SignalReceived,
    StoppedByAgent,
    StopRequested,
    TornDown,
)

_NOT_CAPPED = (
    "PyTorch did not keep to the share. It is older than 2.10, or the job set PYTORCH_ALLOC_CONF, "
    "PYTORCH_CUDA_ALLOC_CONF or a fraction itself. Add `per_process_memory_fraction:$TACHO_GPU_FRACTION` "
    "to that setting."
)
_OVER_SHARE = "it stayed over its share of GPU memory"


def by_user(node: NodeModel, run: RunModel) -> Cause | None:
    for request in node.events(StopRequested):
        if request.time <= node.end <= request.time + request.grace + thresholds.STOP_OVERRUN_SECONDS:
            was_forced = node.status == -signal.SIGKILL
            facts = {"signal": "It did not end on SIGTERM in time, and got SIGKILL."} if was_forced else {}
            return Cause("stopped", "`tacho stop` ended it", facts)
    presses = [it for it in node.events(SignalReceived) if it.number == signal.SIGINT and it.from_terminal]
    if presses and node.status:
        error, is_soon = final_error(node), node.end - presses[-1].time < thresholds.CTRL_C_SECONDS
        left_quietly = node.status > 0 and not error.message and is_soon
        if node.exit_code == exit_code_for(signal.SIGINT) or error.quote("KeyboardInterrupt") or left_quietly:
            return Cause("stopped", "Ctrl-C")
    return None


def over_gpu_share(node: NodeModel, run: RunModel) -> Cause | None:
    stop = node.recording.first(GpuShareExceeded)
    if stop is None:
        return None
    card = next((wording.gpu(node, it.id) for it in node.events(GpuFound) if it.uuid == stop.uuid), stop.uuid)
    used = format_size(stop.used)
    facts = {
        "share": f"{format_size(stop.share)} of {card}.",
        "held": f"{used}, by all its processes, after {format_duration(stop.grace)} over the share.",
    }
    advice = f"Ask for more than {used} with --gpu-memory, or for a whole GPU with --gpus 1 alone."
    if stop.processes and stop.processes > 1:
        advice += (
            f" It had {stop.processes} processes on that GPU, and a framework's cap is for each: if they "
            "fill whatever they are allowed, as JAX does, divide the share among them instead."
        )
    if fullest := max(gpu.at_peak(node), key=lambda profile: profile.total, default=None):
        facts["tensors"] = holder_facts(fullest).get("held", "")
        if max(pool.row.reserved_at_peak for pool in node.recording.gpu_heap.last) > framework_pool(
            stop.share
        ):
            facts["cap"] = _NOT_CAPPED
    return Cause("gpu_share_exceeded", _OVER_SHARE, facts, advice)


def by_agent(node: NodeModel, run: RunModel) -> Cause | None:
    """The same, in the node agent's words. The recorder cannot always tell a pod's processes on the GPU."""
    stop = node.recording.first(StoppedByAgent)
    advice = "Ask for more with --gpu-memory, or for a whole GPU with --gpus 1 alone."
    return Cause("gpu_share_exceeded", _OVER_SHARE, {"agent": stop.text}, advice) if stop else None


def evicted(node: NodeModel, run: RunModel) -> Cause | None:
    """The platform took the machine or the pod away. A target records that it did."""
    event = node.recording.first(Evicted)
    if event is None:
        return None
    facts: Facts = {"source": Supporting(event.detail)} if event.detail else {}
    advice = event.advice or wording.on_saving(node)
    return Cause(
        "time_limit" if event.is_time_limit else "evicted", event.reason, facts, advice, node.top, event.by
    )


def torn_down(node: NodeModel, run: RunModel) -> Cause | None:
    """It was ended because another node had failed."""
    event = node.recording.first(TornDown)
    if event is None:
        return None
    if error := error_before_teardown(node):
        facts: Facts = {
            "error": excerpt(error.chain[0]),
            "exit": "It then did not exit, and had to be ended.",
        }
        return Cause("error", "an exception was not caught", facts, wording.READ_THE_LOG)
    return Cause("stopped", f"it was ended because node {event.rank} had failed")


def out_of_cpu_time(node: NodeModel, run: RunModel) -> Cause | None:
    if node.status != -signal.SIGXCPU:
        return None
    facts = {"signal": "SIGXCPU, which the kernel sends at a process's limit on CPU time."}
    return Cause("time_limit", "its CPU time ran out", facts, "Raise `ulimit -t`.")
