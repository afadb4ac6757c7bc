"""Generated jobs with stacks, steps and collectives that agree with each other."""

from tachograph.common.units import GIB
from tachograph.record import stacks
from tachograph.record.events import GpuFound, JobExited, ProcessNamed, RankJoined
from tachograph.record.tables import Gpu, Host, Peaks, Steps
from tests.helpers.generated_stacks import running, sleeping
from tests.helpers.records import Record, call_site

COMPUTING = running("train.py:41 main loss = model(batch)", "torch/nn/modules/module.py:9 _call_impl")
LOADING = sleeping(
    stacks.POLL, "train.py:39 main for batch in loader:", "torch/utils/data/dataloader.py:7 __next__"
)
ALL_REDUCE = sleeping(
    stacks.LOCK, "train.py:42 main all_reduce()", "torch/distributed/distributed_c10d.py:9 all_reduce"
)
SYNCING = running("train.py:43 main total += loss.item()")  # CUDA spins as it waits

_MAX_POINTS = 3000  # in a run, so that days are quick to write


def in_worker(doing, *arguments):
    *wait, call = arguments
    start = "/usr/lib/python3.11/multiprocessing/process.py:314 _bootstrap"
    return doing(*wait, start, "torch/utils/data/_utils/worker.py:9 _worker_loop", call)


class TimedJob:
    """One node. Its processes are its ranks, or else its top process; and then its workers."""

    def __init__(
        self,
        folder,
        length,
        ranks=0,
        workers=0,
        has_gpu=False,
        utilization=95,
        cores=1,
        first_rank=0,
        world_size=None,
        node="node-a",
    ):
        self._gap = max(1, min(30, length // _MAX_POINTS))
        self.record = Record(folder, node, interval=self._gap).stays_running()
        self.time, self.calls = 0, {key: [] for key in range(ranks)}
        self._gpu = (
            Gpu(utilization, memory_used=GIB, memory_total=80 * GIB, job_memory=GIB, job_processes=1)
            if has_gpu
            else None
        )
        self._length, self._cores, self._steps, self._row = length, cores, 0, Steps(0, None, 0)
        for key in range(1, max(1, ranks) + workers):
            self.record.process(key)
        for key in range(ranks):
            group = {"rank": first_rank + key, "world_size": world_size or ranks, "has_subgroups": False}
            self.record.add(RankJoined(time=0, id=key, **group))
            named = {"role": f"rank {first_rank + key}", "rank": first_rank + key, "script": "train.py"}
            self.record.add(ProcessNamed(time=0, id=key, name="python", **named))
        for key in range(max(1, ranks), max(1, ranks) + workers):
            self.record.add(
                ProcessNamed(time=0, id=key, name="pt_data_worker", role="DataLoader worker", script=None)
            )
        if has_gpu:
            self.record.add(GpuFound(time=0, id=0, uuid="GPU-0", name="Generated H100"))

    def play(self, until, threads, step_seconds):
        """Without `step_seconds`, it makes no steps. Each sample's steps stand for one collective."""
        if until <= self.time:
            return
        self.record.runs(self.time, until, threads, step=max(0.1, (until - self.time) / _MAX_POINTS))
        for time in range(int(self.time) + self._gap, int(until) + 1, self._gap):
            if step_seconds:
                self._steps += self._gap / step_seconds
                self._row = Steps(round(self._steps), 1000 * time, self._row.moves + 1)
                for made in self.calls.values():
                    made.append((time - 0.5, call_site("all_reduce", 42)))
            more = {Host: {0: Host(400 * GIB, 64_000 * time, 64_000 * time, memory_total=512 * GIB)}}
            more |= {Steps: {0: self._row}} if self._row.moves else {}
            more |= {Gpu: {0: self._gpu}, Peaks: {0: Peaks(GIB, 0, GIB)}} if self._gpu else {}
            self.record.sample(time, job={"cpu_ms": int(1000 * time * self._cores)}, more=more)
        self.time = until

    def end(self, status=0):
        self.record.collectives(self.calls, every=self._gap)
        self.record.add(JobExited(time=self.time, status=status))

    def ends(self, status=0):
        self.end(status)
        return self.record.verdict()
