"""Generated records, written by the real writers, for runs that cannot be had in a test."""

from tachograph.common.units import GIB
from tachograph.diagnosis.diagnose import diagnose
from tachograph.record import create, layout
from tachograph.record.event_log import EventWriter
from tachograph.record.events import JobExited, JobStarted, ProcessEnded, ProcessStarted, from_json
from tachograph.record.output import Chunk, OutputWriter
from tachograph.record.run import StoredRun
from tachograph.record.sample_writer import SampleWriter
from tachograph.record.tables import Cgroup, Host, JobTotals, Neighbours, Peaks, Process

TOP_PID = 100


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
        self._events = EventWriter(self.folder, "generated")
        self._output = OutputWriter(self.folder)
        self._printed = self._peak = 0
        if has_started:
            self.starts(0)
            self.process(0)

    def add(self, event):
        """Write one of the events of `tachograph.record.events`."""
        fields = event.as_json()
        assert from_json(fields), f"a reader would drop {event}"
        self.event(fields.pop("time"), fields.pop("event"), **fields)

    def starts(self, time):
        ours = {"supervisor": 99, "supervisor_start_ticks": 1, "helpers": []}
        self.add(JobStarted(time=time, pid=TOP_PID, name="python", start_ticks=1, **ours))

    def event(self, time, kind, **fields):  # TRANSITION: use `add`
        self._events.queue_line({"time": round(time, 3), "event": kind, **fields})
        self._events.flush()

    def process(self, key, started=0):
        fields = {"pid": TOP_PID + key, "parent": 0 if key else None, "name": "python", "start_ticks": 1}
        self.add(ProcessStarted(time=started, id=key, started=started, **fields))

    def process_ended(self, time, key, status):
        self.add(ProcessEnded(time=time, id=key, last_seen=time - 1, status=status))

    def prints(self, time, text, stream=2):
        self._output.append(Chunk(stream, time, self._printed, text.encode()))
        self._printed += len(text.encode())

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
        self._samples.append(time, tables | (more or {}))

    def ends(self, time, status):
        self.add(JobExited(time=time, status=status))
        return self.verdict()

    def verdict(self):
        run = StoredRun.open(self.run_folder)
        return diagnose(run, run.recordings())
