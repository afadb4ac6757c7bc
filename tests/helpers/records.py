"""Generated records, written by the real writers, for runs that cannot be had in a test."""

import os
from collections import Counter
from functools import cached_property

from tachograph.common.units import DAY, GIB
from tachograph.diagnosis.diagnose import diagnose
from tachograph.heap import model
from tachograph.record import create, layout
from tachograph.record.collectives import (
    LATEST_AT_REST,
    CallSite,
    Collective,
    CollectiveWriter,
    RankCollectives,
)
from tachograph.record.event_log import EventWriter
from tachograph.record.events import JobExited, JobStarted, ProcessEnded, ProcessStarted, from_json
from tachograph.record.frames import Frame
from tachograph.record.heap import WHOLE_JOB
from tachograph.record.output import Chunk, OutputWriter
from tachograph.record.run import StoredRun
from tachograph.record.sample_writer import SampleWriter
from tachograph.record.tables import Cgroup, HeapTotals, Host, JobTotals, Neighbours, Peaks, Process, Sample
from tachograph.recorder.sampler.heap_writer import HeapWriter
from tachograph.recorder.sampler.summary_writer import SummaryWriter
from tests.helpers.generated_stacks import StackGenerator

TOP_PID = 100


def traceback(error):
    """What Python prints as it dies of an exception. `error` is the last line."""
    return f'Traceback (most recent call last):\n  File "a.py", line 9, in <module>\n{error}\n'


def heap_of(sizes):
    """A heap in which each function holds its size, at a line of its own."""
    sites = [_site_of(function, line, int(size)) for line, (function, size) in enumerate(sizes.items(), 1)]
    return model.ProcessHeap(TOP_PID, 1, True, False, (), int(sum(sizes.values())), tuple(sites))


def _site_of(function, line, size):
    unknown = dict.fromkeys(model.Site._fields)
    stack = (Frame("/app/train.py", line, function),)
    return model.Site(**unknown | {"stack": stack, "bytes": size, "resident": size, "arena": False})


def call_site(operation, line, function="main"):
    """A collective's site in the user's own code."""
    return CallSite(operation, (Frame("/app/train.py", line, function, f"{operation}()", own=True),))


class Record:
    """One recorder's part of a run. Its job starts at time 0, unless `has_started` is false."""

    def __init__(self, run_folder, node="node-a", started_at=1_700_000_000, has_started=True, **metadata):
        self.run_folder = run_folder
        self.metadata = {
            "place": {"node": node, "boot_id": "another boot", "pid_namespace": 1},
            "started_at": started_at,
            "uptime_origin": 0,
            "monotonic_origin": 0,
            "command": ["python", "train.py"],
            "watching": False,
            "record": True,
            "detailed": False,
            "interval": 1.0,
            "cpus_available": 64,
            "limits_set": {"memory": None, "cpus": None, "shm": None},
            "slurm_seconds_left": None,
            **metadata,
        }
        self.folder = create.create_recorder_folder(str(run_folder), "generated", self.metadata)
        self._samples = SampleWriter(f"{self.folder}/{layout.SAMPLES}")
        self._summary = SummaryWriter(self.folder, self.metadata["interval"])
        self._events = EventWriter(self.folder, "generated")
        self._output = OutputWriter(self.folder)
        self._printed = self._peak = 0
        if has_started:
            self.starts(0)
            self.process(0)

    def add(self, event):
        """Write one of the events of `tachograph.record.events`."""
        assert from_json(event.as_json()), f"a reader would drop {event}"
        self._events.queue(event)
        self._events.flush()

    def starts(self, time, heap_folder=None):
        ours = {"supervisor": 99, "supervisor_start_ticks": 1, "helpers": [], "heap_folder": heap_folder}
        self.add(JobStarted(time=time, pid=TOP_PID, name="python", start_ticks=1, **ours))

    def process(self, key, started=0):
        fields = {"pid": TOP_PID + key, "parent": 0 if key else None, "name": "python", "start_ticks": 1}
        self.add(ProcessStarted(time=started, id=key, started=started, **fields))

    def process_ended(self, time, key, status):
        self.add(ProcessEnded(time=time, id=key, last_seen=time - 1, status=status))

    def prints(self, time, text, stream=2):
        self._output.append(Chunk(stream, time, self._printed, text.encode()))
        self._printed += len(text.encode())

    def raises(self, time, error):
        self.prints(time, traceback(error))

    def sample(self, time, memory=GIB, workers=(), others=0, job=None, cgroup=None, top=None, more=None):
        """A busy job that prints. `workers` pairs ids with sizes, and `others` is a neighbour's memory."""
        sizes = {0: int(memory), **dict(workers)} if memory else dict(workers)
        total = sum(sizes.values())
        self._peak = max(self._peak, total)
        progress = dict.fromkeys(("cpu_ms", "io_bytes", "output_bytes"), int(time * 1000))
        container = {"memory_max": 16 * GIB, "memory_anon": total + others, "oom": 0, "oom_kill": 0}
        rows = {key: Process(rss_anon=size, state=ord("R"), threads=1) for key, size in sizes.items()}
        if top:
            rows[0] = rows[0]._replace(**top)
        tables = {
            Process: rows,
            JobTotals: {0: JobTotals(memory=total, **progress | (job or {}))},
            Cgroup: {0: Cgroup(**container | (cgroup or {}))},
            Neighbours: {0: Neighbours(0, 0)},
            Host: {0: Host(memory_total=512 * GIB, memory_available=400 * GIB)},
            Peaks: {0: Peaks(job_memory=self._peak)},
        }
        self.append(Sample(time, tables | (more or {})))

    def append(self, sample):
        self._samples.append(*sample)
        self._summary.add(sample)

    def snapshot(self, time, sizes, memory, peak_at):
        """The top process's heap. `sizes` gives what each function holds, or is a `heap_of` them."""
        totals = {WHOLE_JOB: HeapTotals(memory, peak_at_ms=peak_at * 1000), TOP_PID: HeapTotals(memory)}
        self.heap.append(time, [heap_of(sizes) if isinstance(sizes, dict) else sizes], totals)

    @cached_property
    def heap(self):
        return HeapWriter(self.folder, layout.HEAP, 0, 0)

    def collectives(self, calls, every=1):
        """All of the run's collectives. `calls` has, by process id, (time, `call_site`) in order of time."""
        writer = CollectiveWriter(self.folder)
        waiting = {process: list(made)[::-1] for process, made in calls.items()}
        ranks = {process: RankCollectives(Counter(), []) for process in calls}
        while any(waiting.values()):
            time = (min(left[-1][0] for left in waiting.values() if left) // every + 1) * every
            snapshot = {}
            for process, (counts, made) in ranks.items():
                left, written = waiting[process], len(made)
                while left and left[-1][0] < time:
                    began, site = left.pop()
                    counts[site] += 1
                    made.append(Collective(ranks[process].begun, site, began))
                if made:
                    wanted = max(len(made) - written, 1 if left else LATEST_AT_REST)
                    snapshot[process] = RankCollectives(counts, made[-wanted:])
            writer.append(time, snapshot, at_rest=[process for process in calls if not waiting[process]])

    def runs(self, start, end, threads, step=0.1, cpu=None):
        """Stacks for a stretch, which follows the one before. A thread that is left out has ended.

        A key of `threads` is a process's id, for its main thread, or a `Thread`. Its value is one of
        `generated_stacks`' `running`, `queued` and `sleeping`; or a list of (seconds, one of them), which
        repeats; or a function from the seconds since `start` to one. `step` is the mean gap between
        samples. `cpu` gives (cores that ran, cores' worth of waiting, threads) for processes with
        native threads.
        """
        self._stacks.add(start, end, threads, step, cpu or {})

    @cached_property
    def _stacks(self):
        return StackGenerator(self.folder, TOP_PID)

    def stays_running(self):
        """Dates its heartbeat ahead, so that it is not taken for lost however slowly the test goes."""
        ahead = os.stat(self.folder).st_mtime + DAY
        os.utime(f"{self.folder}/{layout.METADATA}", (ahead, ahead))
        return self

    def goes_silent(self):
        """Dates its files back, as those of a recorder that was killed long ago."""
        for name in (layout.METADATA, layout.SAMPLES):
            os.utime(f"{self.folder}/{name}", (0, 0))

    def ends(self, time, status):
        self.add(JobExited(time=time, status=status))
        return self.verdict()

    def verdict(self):
        run = StoredRun.open(self.run_folder)
        return diagnose(run, run.recordings())
