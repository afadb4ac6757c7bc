"""Ways to damage a run's folder, each at random."""

import json
import math

from tachograph.record import layout
from tachograph.record.events import from_json
from tachograph.record.output import HEADER

ODD_VALUES = [None, True, 0, -1, 2**31 - 1, 10**400, 0.5, 1e8, -1e8, math.nan, "", "\udcff\0", [], [[]], {}]

_KILL = {"name": "python", "is_job": True, "resident": 1 << 26, "limit": 1 << 27, "with_group": False}
_PORTION = {"uuid": "GPU-a", "memory_total": 1 << 33, "memory": 1 << 30, "compute": 25, "whole": False}
_SENDER = {"from_terminal": False, "sender_pid": 1, "sender_name": "slurmstepd"}
# Those that a short run on a machine with no GPU does not have.
OTHER_EVENTS = [
    ("blind", {"subject": "the heap", "reason": "why", "warned": True}),
    ("clock", {"offset": 0.2}),
    ("container_exit", {"status": 137, "oom_killed": True, "by": "Docker", "memory_limit": 1 << 27}),
    ("disk_written", {"id": 0}),
    ("evicted", {"reason": "why", "by": "Kubernetes", "detail": "more", "advice": "retry"}),
    ("from_a_later_release", {"id": 0, "status": 1, "text": "new"}),
    ("gpu", {"id": 0, "uuid": "GPU-a", "name": "H100"}),
    ("gpu_lost", {"id": 0}),
    ("gpu_share", {"gpus": [_PORTION], "mps_pipe": None, "avoid_mps": False, "text": "a share"}),
    ("gpu_share_exceeded", {"uuid": "GPU-a", "used": 1 << 31, "share": 1 << 30, "grace": 10}),
    ("gpu_wait", {"text": "waits:\nfor one", "supervisor": 0, "supervisor_start_ticks": 1}),
    ("heap_note", {"topic": "thinned", "pid": 1, "text": "coarser"}),
    ("kernel_crash", {"pid": 1, "name": "python", "fault": "segfault", "in": "libc.so.6"}),
    ("kernel_oom_kill", {"pid": 1, "scope": "cgroup", **_KILL}),
    ("oom_counted", {}),
    ("pending", {"text": "no node has room"}),
    ("placed", {"rank": 0, "pod": "job-0", "node": "node-a"}),
    ("signal", {"number": 15, **_SENDER}),
    ("stacks", {"id": 0, "threads": [{"name": "MainThread", "frames": [["job.py", 3, "wait"]]}]}),
    ("start_failed", {"reason": "why", "interrupted": True, "no_room": False}),
    ("stop", {"grace": 10}),
    ("stopped_by_agent", {"text": "over its share"}),
    ("torn_down", {"rank": 1}),
    ("warning", {"topic": "sampler", "text": "it died"}),
    ("watch_ended", {}),
    ("xid", {"id": 0, "xid": 79}),
]


def mutated(value, rng):
    """With one part of it missing, or of another type or size."""
    keys = list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    if not keys or rng.random() < 0.05:
        return rng.choice(ODD_VALUES)
    key, copy = rng.choice(keys), value.copy()
    if rng.random() < 0.2:
        del copy[key]
    else:
        copy[key] = mutated(value[key], rng)
    return copy


def _sometimes_mutated(value, rng):
    """Most changes that get past the readers' own check, since those are the ones that can do harm."""
    changes = [mutated(value, rng) for _ in range(5)]
    return rng.choice([value, value, changes[0], next(filter(from_json, changes), value)])


def _write_lines(path, values):
    path.write_text("".join(json.dumps(value) + "\n" for value in values))


def fields_of_lines(recorder, rng):
    path = rng.choice(sorted([*recorder.glob("*.jsonl"), *recorder.glob("*.sites")]))
    _write_lines(path, [_sometimes_mutated(json.loads(line), rng) for line in path.read_text().splitlines()])


def other_events(recorder, rng):
    events = [
        {"time": rng.uniform(0, 3), "event": kind, **fields}
        for kind, fields in [
            *rng.sample(OTHER_EVENTS, 5),
            ("exit", {"status": rng.choice([0, 1, -9, -11])}),
        ]
    ]
    _write_lines(recorder / "other.jsonl", [_sometimes_mutated(event, rng) for event in events])


def fields_of_files(recorder, rng):
    path = rng.choice([recorder / layout.METADATA] * 3 + [recorder.parents[1] / layout.MANIFEST])
    _write_lines(path, [mutated(json.loads(path.read_text()), rng)])


def columns(recorder, rng):
    """The header has no checksum, and says what every number means."""
    path = recorder / rng.choice([layout.SAMPLES, layout.SAMPLES, layout.HEAP])
    header, _, frames = path.read_bytes().partition(b"\n")
    tables = json.loads(header)
    for names in tables.values():
        if rng.random() < 0.2:
            rng.shuffle(names)
        names[:] = [name if rng.random() < 0.8 else "unknown" for name in names]
    header = json.dumps(mutated(tables, rng) if rng.random() < 0.3 else tables)
    path.write_bytes(header.encode() + b"\n" + frames)


def times_of_output(recorder, rng):
    with (recorder / f"{layout.OUTPUT_PREFIX}000000").open("ab") as file:
        time, offset = rng.choice([math.nan, math.inf, -1e300, 1]), rng.choice([0, 2**64 - 1])
        file.write(HEADER.pack(2, time, offset, 12) + b"KeyError: \xff\n")


def raw_bytes(recorder, rng):
    path = rng.choice(sorted(path for path in recorder.iterdir() if path.stat().st_size))
    data = bytearray(path.read_bytes())
    for _ in range(rng.choice([1, 20])):
        at, size = rng.randrange(len(data) + 1), rng.choice([1, 1, 8, 300])
        data[at : at + size] = rng.choice([rng.randbytes(size), bytes(size), b"", b"\n" + b"[" * 5000])
    path.write_bytes(data)


# In an order in which each can still parse what it changes.
KINDS = (fields_of_lines, other_events, fields_of_files, columns, times_of_output, raw_bytes)
