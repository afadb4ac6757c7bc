"""Profiles of a job's GPU memory, from its record."""

from __future__ import annotations

from dataclasses import replace

from tachograph.analysis import gpus
from tachograph.analysis.profile import gpu
from tachograph.analysis.profile.model import Profile
from tachograph.common.errors import TachoError
from tachograph.common.units import format_duration
from tachograph.profiling.recorded import Moment, require_heap, require_within
from tachograph.profiling.report import ProfileReport, ReportPart, View
from tachograph.profiling.selection import ProcessGroup, Selection
from tachograph.record.events import GPU_LINES_SUBJECT, Unobserved


def gpu_profile(selection: Selection, at: Moment | None, since: Moment | None = None) -> ProfileReport:
    """What was held `at` a moment, or had been gained by then `since` an earlier one.

    By default, the moment is the end for growth, a running job or one that ran out, and else the peak.
    """
    require_heap(selection)
    require_within(selection, at, since)
    events = (it for group in selection.groups for it in group.node.events(Unobserved))
    notes = list(dict.fromkeys(f"{it.reason}." for it in events if it.subject == GPU_LINES_SUBJECT))
    has_run_out = any(map(_has_run_out, selection.groups))
    if at is None:
        at = "end" if since is not None or selection.is_running or has_run_out else "peak"
    parts = [part for group in selection.groups for part in _parts(group, selection.is_whole_job, at, since)]
    if not parts:
        raise TachoError(_why_none(selection, at, notes))
    if all(it.profile.since is not None and it.profile.since >= it.profile.time for it in parts):
        raise TachoError("there is nothing to compare, since no snapshot was taken in between: start earlier")
    view: View = "growth" if since is not None else at if isinstance(at, str) else "moment"
    return ProfileReport(
        selection.name, "failure" if view == "end" and has_run_out else view, parts, notes=notes
    )


def _parts(group: ProcessGroup, is_whole_job: bool, at: Moment, since: Moment | None) -> list[ReportPart]:
    node, pids = group.node, None if is_whole_job else {it.pid for it in group.processes}

    def profiles_at(moment: Moment) -> list[Profile]:
        if isinstance(moment, str):
            return gpu.at_peak(node, pids) if moment == "peak" else gpu.at_end(node, pids)
        return gpu.at(node, moment, pids)

    profiles = profiles_at(at)
    if since is not None:
        earlier = {it.device: it for it in profiles_at(since)}
        start = 0 if isinstance(since, str) else since
        empty = (Profile(node.name, [], start, kind=it.kind, device=it.device) for it in profiles)
        profiles = [it.gained_since(earlier.get(it.device, none)) for it, none in zip(profiles, empty)]
    labels = {it.pid: it.label for it in group.processes}
    return [ReportPart(replace(it, device=gpus.number(node, it.device or 0)), labels) for it in profiles]


def _has_run_out(group: ProcessGroup) -> bool:
    return any(gpu.died_of_it(group.node, pool) for pool in group.node.recording.gpu_heap.last)


def _why_none(selection: Selection, at: Moment, notes: list[str]) -> str:
    if not isinstance(at, str) and any(it.node.recording.gpu_heap.last for it in selection.groups):
        return (
            f"{selection.name} had no tensor on a GPU {format_duration(at)} in: give another time, or `peak`"
        )
    reason = " ".join(notes) or (
        "Only PyTorch's own allocator tells for which line it allocates. JAX, TensorFlow and CuPy do not."
    )
    return f"{selection.name} recorded no GPU memory by line. {reason}"
