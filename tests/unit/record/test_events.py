import os

import pytest

from tachograph.record.event_log import EventReader, EventWriter, read_events
from tachograph.record.events import JobExited, MpsJoined, OomCounted, PodPending, ProcessNamed, from_json
from tachograph.record.run import Recording, StoredRun
from tachograph.record.tail import Tail
from tests.helpers.records import Record


def test_a_torn_event_counts_as_absent(tmp_path):
    writer = EventWriter(str(tmp_path), "writer")
    writer.queue(PodPending(time=1, text="line\nbreak"))
    writer.queue(OomCounted(time=2))
    writer.flush()
    os.truncate(tmp_path / "writer.jsonl", (tmp_path / "writer.jsonl").stat().st_size - 4)
    assert [event.as_json() for event in read_events(str(tmp_path))] == [
        {"time": 1, "event": "pending", "text": "line\nbreak"}
    ]


def test_each_event_is_read_once_wherever_the_writes_are_cut(tmp_path):
    reader, read = EventReader(str(tmp_path)), []
    with (tmp_path / "writer.jsonl").open("wb", buffering=0) as file:
        for byte in b'{"time":1,"event":"a"}\n{"time":2,"event":"b"}\n':
            file.write(bytes([byte]))
            read += reader.read()
    assert [event.time for event in read] == [1, 2]


def test_a_tail_keeps_what_is_asked_for_and_sees_the_end(tmp_path):
    (tmp_path / "mirror.json").write_text('{"target": "ssh://box", "is_running": true}')
    writer, tail = EventWriter(str(tmp_path), "writer"), Tail(Recording(tmp_path, {}), OomCounted)
    writer.queue(OomCounted(time=1))
    writer.queue(MpsJoined(time=2))
    writer.flush()
    assert tail.now().is_running
    writer.queue(JobExited(time=3, status=0))
    writer.flush()
    ended = tail.now()
    assert not ended.is_running and list(map(type, ended.events)) == [OomCounted, JobExited]


def test_an_event_is_stored_under_its_old_names():
    stored = {"time": 1.5, "event": "kernel_crash", "pid": 7, "in": "libm.so"}
    crash = from_json(stored | {"added_later": 1})
    assert (crash.in_, crash.fault, crash.as_json()) == ("libm.so", None, stored)


@pytest.mark.parametrize(
    "change", [{"status": "0"}, {"status": 2**40}, {"cgroup": {"oom": []}}, {"time": None}]
)
def test_an_event_with_a_field_of_the_wrong_type_counts_as_absent(change):
    sound = {"time": 1, "event": "exit", "status": 0}
    assert from_json(sound).status == 0 and from_json(sound | change) is None


def test_an_event_that_lacks_a_field_counts_as_absent():
    assert from_json({"time": 1, "event": "exit"}) is None


@pytest.mark.parametrize(
    ("fields", "rank"),
    [
        ({"role": "anything", "rank": 3}, 3),
        ({"role": "rank 12"}, 12),
        ({"role": "DataLoader worker of rank 0"}, 0),
        ({"role": "multiprocessing worker"}, None),
    ],
)
def test_a_process_has_its_rank_also_in_the_first_release_s_records(tmp_path, fields, rank):
    record = Record(tmp_path)
    record.add(ProcessNamed(time=1, id=0, name="python", script=None, **fields))
    assert StoredRun.open(tmp_path).recordings()[0].processes[0].rank == rank
