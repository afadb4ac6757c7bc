import os

from tachograph.record.event_log import EventReader, EventWriter, read_events
from tachograph.record.events import JobExited, MpsJoined, OomCounted, PodPending
from tachograph.record.run import Recording
from tachograph.record.tail import Tail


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
