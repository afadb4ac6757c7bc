"""SIGKILL at any instant leaves a record that opens, and lacks at most the sample that was being taken."""

import mmap
import os
import random
import signal
import subprocess
import sys
import time
import traceback
from pathlib import Path

from tachograph.analysis.summary import intervals
from tachograph.diagnosis.diagnose import diagnose
from tachograph.record.events import JobStarted
from tachograph.record.run import StoredRun
from tachograph.record.sample_reader import SampleFile
from tachograph.record.tables import Process, Summary
from tachograph.recorder.plan import Plan
from tachograph.recorder.sampler.main import Sampler
from tachograph.recorder.shared import SharedState
from tachograph.system import cgroups, procfs
from tests.helpers import needs
from tests.helpers.records import Record

KILLS, INTERVAL = 200, 1e-6
WINDOW_MS = 3  # of the summary, so that the sampler is killed while it writes that too


class CountingSampler(Sampler):
    """Counts the samples that it begins, in memory that outlasts it."""

    def __init__(self, begun, *arguments):
        super().__init__(*arguments)
        self._begun = begun

    def _sample(self, is_last=False):
        self._begun[0] += 1
        return super()._sample(is_last)


def kill_one(run_folder, job, rng):
    """Returns how many samples it had begun. With no pause between them, every instant is a busy one."""
    folder, begun = Record(run_folder).folder, memoryview(mmap.mmap(-1, 8)).cast("Q")
    Path(folder, "samples").unlink()
    plan = Plan(str(run_folder), "killed", [], {}, [], watch_pid=job, interval=INTERVAL)
    ours = {"supervisor": os.getpid(), "supervisor_start_ticks": None, "helpers": []}
    start = JobStarted(pid=job, name="sh", start_ticks=procfs.stat_of(job).start_ticks, **ours)
    if not (sampler := os.fork()):
        try:
            CountingSampler(begun, plan, folder, cgroups.locate(), SharedState(), start).run(os.pipe()[0])
        finally:
            traceback.print_exc()
            os._exit(1)
    wanted = rng.choice([0, 1, 2, 5, 10, 20]) if rng.random() < 0.95 else 130  # past the second key frame
    while begun[0] < wanted and procfs.stat_of(sampler).state != ord("Z"):
        time.sleep(0.001)
    time.sleep(rng.uniform(0, 0.002))
    os.kill(sampler, signal.SIGKILL)
    assert os.waitpid(sampler, 0)[1] == signal.SIGKILL
    return begun[0]


def kill_many(folder):
    intervals.WINDOW_MS = WINDOW_MS
    rng, churns = random.Random(0), "while kill -0 $PPID; do sleep 0.05; done"
    with subprocess.Popen(["sh", "-c", churns]) as job:
        try:
            for number in range(KILLS):
                print(kill_one(folder / str(number), job.pid, rng), flush=True)
        finally:
            job.kill()


def test_every_record_opens_and_lacks_at_most_its_last_sample(tmp_path, monkeypatch):
    monkeypatch.setattr(intervals, "WINDOW_MS", WINDOW_MS)
    # In a process of its own, since this one may have threads and is slow to fork.
    command = [sys.executable, "-m", __name__, tmp_path]
    counts = list(map(int, subprocess.check_output(command, cwd=needs.ROOT).split()))
    assert len(counts) == KILLS and max(counts) >= 130
    for number, begun in enumerate(counts):
        run = StoredRun.open(tmp_path / str(number))
        [recording] = run.recordings()
        samples = list(recording.samples)
        assert begun - len(samples) in (0, 1)
        assert all(sample.rows(Process).keys() <= recording.processes.keys() for sample in samples)
        summary = [it.row(Summary) for it in SampleFile(recording.folder / "summary")]
        expected = [it.job for it in intervals.summarize(samples, INTERVAL)]
        assert summary == expected[: len(summary)] and len(expected) - len(summary) <= 2
        assert "damaged" not in str(diagnose(run, [recording]).unseen)


if __name__ == "__main__":
    kill_many(Path(sys.argv[1]))
