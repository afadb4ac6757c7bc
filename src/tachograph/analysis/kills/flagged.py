"""The OOM flag of Docker or Kubernetes, which is all there is if the kill took the recorder along.

It names no victim and no moment. Docker also sets it when only a child was killed, long before.
"""

from __future__ import annotations

import signal

from tachograph.analysis import thresholds
from tachograph.analysis.deaths import is_wrapper
from tachograph.analysis.kills.model import Kill, host_may_have_run_out
from tachograph.analysis.node import NodeModel
from tachograph.common.errors import exit_code_for
from tachograph.record.run import ProcessInfo
from tachograph.record.tables import Cgroup, Process, Sample


def by(node: NodeModel) -> str | None:
    """Who reports an OOM kill in a container that ended as if by one."""
    ended = node.container_exit
    return ended.by if ended and ended.oom_killed and ended.status == exit_code_for(signal.SIGKILL) else None


def kill(node: NodeModel, known: list[Kill]) -> Kill | None:
    """The kill that the flag tells of, if no counter saw the end and no other kill accounts for it."""
    is_accounted_for = any(other.is_job or not node.is_at_the_end(other.time) for other in known)
    if not by(node) or node.cgroup_at_exit.oom_kill is not None or is_accounted_for:
        return None
    limit = _memory_limit(node)
    process, resident = _likely_victim(node, limit)
    last, scope = node.last_sample, "cgroup" if limit else None
    # The flag is also set when the host runs out.
    if host_may_have_run_out(last) and not _held_share(last, limit, thresholds.FLAGGED_AT_LIMIT_SHARE):
        scope, limit = (
            None if _held_share(last, limit, thresholds.FLAGGED_BELOW_LIMIT_SHARE) else "host",
            None,
        )
    held, gain = last.row(Cgroup).memory_held, 0
    if limit and held and node.was_sampled_to_the_end:
        gain = max(0, int(thresholds.USABLE_SHARE * limit) - held)
    return Kill(node.end, True, process, resident, scope, limit, unseen_gain=gain, flagged_by=by(node))


def _held_share(sample: Sample, limit: int | None, share: float) -> bool:
    """Whether the cgroup is known to have held that share of the limit."""
    held = sample.row(Cgroup).memory_held
    return limit is not None and held is not None and held >= share * limit


def _memory_limit(node: NodeModel) -> int | None:
    read = (cgroup.memory_max for _, cgroup in reversed(node.cgroup_readings) if cgroup.memory_max)
    return next(read, node.container_exit.memory_limit if node.container_exit else None)


def _likely_victim(node: NodeModel, limit: int | None) -> tuple[ProcessInfo | None, int | None]:
    """The largest process at the last sample, and its size, unless there was room for that to change."""
    if node.ending and node.top and not is_wrapper(node.top):
        return node.top, None
    recent = node.samples_alive[-thresholds.FLAGGED_LAST_SAMPLES :] if node.was_sampled_to_the_end else []
    last = max(reversed(recent), key=lambda sample: sample.memory_seen, default=None)
    if last is None or not last.rows(Process):
        return None, None
    sizes = {key: row.resident for key, row in last.rows(Process).items()}
    largest = max(sizes, key=sizes.__getitem__)
    process = node.processes.get(largest)
    is_alone = len(sizes) == 1 and not (process and is_wrapper(process))
    is_certain = limit and sizes[largest] > thresholds.CERTAIN_VICTIM_SHARE * limit
    if is_alone or is_certain or _held_share(last, limit, thresholds.NEAR_LIMIT_SHARE):
        return process, sizes[largest]
    return None, None
