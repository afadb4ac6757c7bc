"""A long record's way through a log that is rotated as kubelet does it."""

import random
import time
from types import SimpleNamespace

import pytest

from tachograph.common.units import GIB, MIB
from tachograph.diagnosis.diagnose import diagnose
from tachograph.heap import model
from tachograph.record import create, layout
from tachograph.record.frames import Frame
from tachograph.record.heap import WHOLE_JOB
from tachograph.record.placement import Placement
from tachograph.record.run import StoredRun
from tachograph.record.tables import HeapTotals
from tachograph.recorder.sampler.heap_writer import HeapWriter
from tachograph.remote.pod import log_rotation
from tachograph.remote.pod.checkpoint import checkpoint_pieces
from tachograph.remote.pod.feed import Feed
from tachograph.targets.kubernetes.pod_copy import PodCopy
from tachograph.targets.kubernetes.termination import Termination
from tachograph.targets.protocol.pod_log import PodLogLine
from tachograph.timeline.query import timeline
from tests.helpers.records import TOP_PID, Record

SECONDS = 9000


class Kubelet:
    """Counts as containerd writes, and rotates when the sidecar pauses, the latest that it might."""

    def __init__(self, monkeypatch):
        self.files = [[]]
        monkeypatch.setattr(log_rotation.layout, "write_whole", self._write(layout.write_whole))
        monkeypatch.setattr(log_rotation, "time", SimpleNamespace(time=time.time, sleep=self._rotate))

    def _write(self, write):
        return lambda fd, text: self.files[-1].append(text) if fd == -1 else write(fd, text)

    def _rotate(self, seconds):
        entries = [line[at : at + 16384] for line in self.files[-1] for at in range(0, len(line), 16384)]
        sizes = [
            len(b"2030-01-01T00:00:00.123456789Z stdout F " + entry.rstrip(b"\n") + b"\n")
            for entry in entries
        ]
        assert seconds > 10 and sum(sizes) >= 10 * MIB
        # Whenever it looked, it could cut nothing but padding.
        assert sum(size for size, entry in zip(sizes, entries) if not entry.startswith(b"....")) < 10 * MIB
        self.files.append([])


@pytest.fixture(scope="module")
def long_run(tmp_path_factory):
    """It leaks for hours, with workers that come and go and a great deal of output, until it is killed."""
    record, rng = Record(tmp_path_factory.mktemp("pod") / "run", uptime_origin=0), random.Random(0)
    heap = HeapWriter(record.folder, layout.HEAP, 0, 0)
    for second in range(SECONDS):
        memory, key = GIB + 15 * GIB * second // SECONDS, second // 2 + 1
        if second % 2 == 0:
            record.process(key, second)
        record.sample(second, memory, [(key, rng.randrange(MIB))], job={"io_bytes": rng.getrandbits(400)})
        record.prints(second, rng.randbytes(1000).hex() + "\n")
        if second % 2:
            record.process_ended(second + 0.5, key, 0)
        if second % 3 == 0:
            leak, batch = (Frame("<string>", line, "load") for line in (88, 100 + second))
            sites = [
                _site((leak,), memory - GIB // 2),
                *(_site((batch._replace(function=f"f{n}"),), MIB) for n in range(3)),
            ]
            held = model.ProcessHeap(TOP_PID, 1, True, False, (), memory, tuple(sites))
            totals = HeapTotals(memory=memory, peak_at_ms=second * 1000)
            heap.append(second, [held], {WHOLE_JOB: totals, TOP_PID: HeapTotals(memory=memory, has_died=0)})
    record.prints(SECONDS - 1, "final error\n")
    return StoredRun.open(record.run_folder).recordings()[0]


def _site(stack, size):
    return model.Site(
        **dict.fromkeys(model.Site._fields)
        | {"stack": stack, "arena": False, "bytes": size, "resident": size}
    )


def carried(recording, monkeypatch):
    kubelet, feed = Kubelet(monkeypatch), Feed(recording.folder)
    log = log_rotation.LogRotation(
        -1, lambda: SECONDS, lambda: checkpoint_pieces(recording.folder, feed.sent)
    )
    while pieces := feed.next_pieces():
        log.send(pieces)
        feed.confirm(pieces)
    log.send([], is_last=True)
    monkeypatch.undo()
    return kubelet.files


def copy_from(folder, lines):
    create.create_run_folder(str(folder), "copy", 0)
    about = {"command": [], "started_at": 0}
    copy = PodCopy(Placement(folder, "k8s:///a", {"name": "tacho-a-1", "about": about}), 0)
    for line in filter(None, map(PodLogLine.decode, lines)):
        copy.take(line)
    copy.end(Termination(137, oom_killed=True))
    return StoredRun.open(folder)


def test_all_the_files_give_the_record_and_the_last_alone_gives_the_verdict(long_run, monkeypatch, tmp_path):
    files = carried(long_run, monkeypatch)
    assert len(files) > 1
    (whole,) = copy_from(tmp_path / "whole", [line for file in files for line in file]).recordings()
    for path in long_run.folder.iterdir():
        assert (whole.folder / path.name).read_bytes() == path.read_bytes()

    run = copy_from(tmp_path / "late", files[-1])
    (late,) = run.recordings()
    verdict = diagnose(run, [late])
    assert (verdict.cause, verdict.victim.pid, verdict.culprits[0].line) == ("oom_kill", TOP_PID, 88)
    assert "growth" in verdict.evidence and "recordClaim" in verdict.unseen[0]
    assert [process.id for process in late.processes.values() if process.ended is None] == [0]
    chunks = list(late.output().read())
    assert chunks[0].offset > 0 and chunks[-1].data == b"final error\n"
    truth = {sample.time: sample for sample in long_run.samples}
    times = [sample.time for sample in late.samples if sample == truth[sample.time] or pytest.fail("made up")]
    assert (times[0], times[-1]) == (0, SECONDS - 1) and len(times) < SECONDS / 2
    assert 10 < max(later - earlier for earlier, later in zip(times, times[1:])) < SECONDS / 20
    (drawn,) = timeline(run, [late], pixels=4000).nodes
    assert SECONDS / 2 < sum(gap.end - gap.start for gap in drawn.gaps) < SECONDS
