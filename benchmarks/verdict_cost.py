"""What `tacho why` costs on a run of three days: `python -m benchmarks.verdict_cost`.

The record is generated, a sample a second through the real writers, which takes a few minutes. It exits
with 1 if a target is missed, or if a planted episode is not found.
"""

import json
import os
import shutil
import sys
from functools import partial

from benchmarks.recorder_cost import report, store
from benchmarks.scaling import command_cost, least
from tachograph.common.units import DAY, GIB, HOUR, MIB, MINUTE
from tachograph.heap.model import ProcessHeap, Site
from tachograph.record import layout
from tachograph.record.events import JobExited, KernelOomKill, ProcessNamed, RankJoined
from tachograph.record.frames import Frame
from tachograph.record.heap import WHOLE_JOB
from tachograph.record.tables import HeapTotals
from tests.helpers.generated_stacks import running
from tests.helpers.records import TOP_PID
from tests.helpers.replays import LIMIT, TROUBLES, Replay, habits, planted

SECONDS, TARGET_CPU_SECONDS = 3 * DAY, 2
RANKS, WORKERS, EPOCH_SECONDS = 8, 24, 30 * MINUTE
RANK_SITES, WORKER_SITES, STACK_DEPTH = 40, 4, 20
LEAK_BYTES = 80 * GIB
STARTS = {kind: 2 * HOUR + 500 + 41_400 * place for place, kind in enumerate(TROUBLES)}
BLUR_SECONDS = 31


def leaked(time):
    """It leaks nothing while it is stalled."""
    stalled = min(max(0, time - STARTS["stalled"]), 10 * MINUTE)
    return int(LEAK_BYTES * (time - stalled) / SECONDS)


def heap_of(key, time):
    """Each line's holdings waver, and one line of the top process leaks."""
    count = RANK_SITES if key <= RANKS else WORKER_SITES
    sizes = [20 * MIB + MIB * (line % 4 == 0) * (time // MINUTE % 3) for line in range(count)]
    sizes[0] += 0 if key else leaked(time)
    callers = tuple(Frame("/app/model.py", depth, "forward") for depth in range(STACK_DEPTH))
    sites = tuple(
        Site(
            (Frame("/app/train.py", line, f"step_{line}"), *callers),
            None,
            False,
            size,
            1 + size // MIB,
            size,
            None,
        )
        for line, size in enumerate(sizes)
    )
    return ProcessHeap(TOP_PID + key, 1, True, False, (), sum(sizes), sites)


def train(run_folder):
    """Eight ranks, whose workers start again at each epoch. Every process is in a heap snapshot a minute."""
    job = Replay(run_folder, processes=1 + RANKS + WORKERS, gpus=RANKS)
    phase_at = planted([(at, at + 10 * MINUTE, TROUBLES[kind]) for kind, at in STARTS.items()], habits)
    for time in range(1, SECONDS):
        phase = phase_at(time)
        if time % EPOCH_SECONDS == 0:
            for key in job.restart(WORKERS):
                job.record.add(
                    ProcessNamed(time=time, id=key, name="pt_data_worker", role="worker", script=None)
                )
        memory = job.sample(time, phase._replace(memory=phase.memory + leaked(time)))
        if phase.does_io:
            job.record.prints(
                time,
                f"epoch {time // EPOCH_SECONDS} step {time} loss 0.2513 lr 3.0e-04 ".ljust(119) + "\n",
                1,
            )
        if time % MINUTE == 1 or time == SECONDS - 1:
            heaps = [heap_of(key, time) for key in job.keys]
            totals = {heap.pid: HeapTotals(heap.bytes, 0, has_died=0) for heap in heaps}
            job.record.heap.append(
                time, heaps, {WHOLE_JOB: HeapTotals(memory, peak_at_ms=1000 * time), **totals}
            )
    add_stacks(job.record)
    return job.record.stays_running()


def add_stacks(record):
    """Each rank's time is spread over 40 lines, sampled far more rarely than in life: slices are sums."""
    for key in range(1, RANKS + 1):
        record.add(RankJoined(time=0, id=key, rank=key - 1, world_size=RANKS, has_subgroups=False))
    callers = [f"model.py:{depth} forward" for depth in range(1, STACK_DEPTH)]
    step = [(0.01, running(*callers, f"train.py:{line} step")) for line in range(1, RANK_SITES + 1)]
    record.runs(0, SECONDS - 1, dict.fromkeys(range(1, RANKS + 1), step), step=1)


def kill(record):
    victim = {"pid": TOP_PID, "name": "python", "is_job": True, "resident": 8 * GIB + LEAK_BYTES}
    record.add(KernelOomKill(time=SECONDS, **victim, scope="cgroup", limit=LIMIT, with_group=False))
    record.add(JobExited(time=SECONDS, status=-9))


def finds_every_episode(tacho):
    found = {it["kind"]: it for it in json.loads(tacho("why", "--json").stdout)["findings"]}
    missed = [
        kind
        for kind, start in STARTS.items()
        if kind not in found or abs(found[kind]["start"] - start) > BLUR_SECONDS
    ]
    missed += {"memory_growth"} - found.keys()
    return report("episodes missed", len(missed), 0, ", ".join(missed) or f"found {len(found)}")


def measure(tacho, record):
    def cost(before=lambda: None):
        before()
        return command_cost(tacho, "why")

    def judged(name):
        cpu, peak = least(cost)
        return report(f"CPU seconds of `why`, {name}", cpu, TARGET_CPU_SECONDS, f"{peak / MIB:.0f} MiB")

    sizes = {entry.name: entry.stat().st_size for entry in os.scandir(record.folder)}
    print(", ".join(f"{name} {size / 1e6:.1f} MB" for name, size in sorted(sizes.items()) if size > 1e5))
    met = [judged("while it runs")]
    kill(record)
    met += [judged("after its kill"), finds_every_episode(tacho)]
    os.unlink(f"{record.folder}/{layout.SUMMARY}")
    cpu, peak = least(partial(cost, partial(shutil.rmtree, record.run_folder / layout.INDEX, True)))
    print(f"       the first `why` with no summary, as from release 0.1.0: {cpu:.2f} s; {peak / MIB:.0f} MiB")
    return all([*met, judged("after that first"), finds_every_episode(tacho)])


if __name__ == "__main__":
    with store() as tacho:
        sys.exit(not measure(tacho, train(tacho.home / "runs/generated")))
