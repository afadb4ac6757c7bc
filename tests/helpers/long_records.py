"""Generated GPU nodes of any length: a few minutes of samples from the real writer, repeated."""

import os
import random
import tempfile
import zlib
from functools import cache
from itertools import cycle

from tachograph.common.units import GIB, MIB
from tachograph.record import layout
from tachograph.record.events import GpuFound, JobExited
from tachograph.record.sample_reader import SampleFile, _first_number
from tachograph.record.sample_writer import DELTA_MARK, KEY_MARK, SampleWriter, _put
from tachograph.record.tables import Cgroup, Gpu, Host, JobTotals, Neighbours, Peaks, Process, Shm
from tests.helpers.records import Record

_WRITTEN_SECONDS = 400


def gpu_node(run_folder, seconds, node="node-a", gpus=8, processes=33, utilization=90, status=0, **metadata):
    """A sample a second, in which every GPU's figures and a third of the processes' change at random."""
    record = Record(run_folder, node, **metadata)
    for key in range(gpus):
        record.add(GpuFound(time=0, id=key, uuid=f"GPU-{node}-{key}", name="Generated H100"))
    for key in range(1, processes):
        record.process(key)
    header, blocks = _written(gpus, processes, utilization)
    with open(f"{record.folder}/{layout.SAMPLES}", "ab") as file:
        file.write(header)
        now, blocks = 0, cycle(blocks)
        while now < seconds:
            untimed_key, followers = next(blocks)
            key, followers = bytearray(), followers[: seconds - now - 1]
            _put(key, now * 1000)
            file.write(b"".join([_frame(KEY_MARK, key + untimed_key), *followers]))
            now += 1 + len(followers)
    if status is not None:
        record.add(JobExited(time=seconds - 1, status=status))
    return record


@cache
def _written(gpus, processes, utilization):
    with tempfile.NamedTemporaryFile() as file:
        writer, rng = SampleWriter(file.name), random.Random(0)
        rows = {key: Process(0, GIB, ord("S"), 64 * MIB, 200 * MIB, 40, 4) for key in range(processes)}
        for now in range(_WRITTEN_SECONDS):
            rows = {key: _worked(row, rng) if rng.random() < 1 / 3 else row for key, row in rows.items()}
            writer.append(now, _tables(now, rows, {key: _gpu(utilization, rng) for key in range(gpus)}, rng))
        os.close(writer._fd)
        return file.readline(), [
            (_without_time(key), [_frame(DELTA_MARK, body) for body in followers])
            for key, *followers in SampleFile(file.name).blocks(0, _WRITTEN_SECONDS)
        ]


def _worked(row, rng):
    return row._replace(cpu_ms=row.cpu_ms + rng.randrange(1000), rss_anon=GIB + 4096 * rng.randrange(20_000))


def _gpu(utilization, rng):
    busy, used = utilization + rng.randrange(-9, 10), 60 * GIB + 2 * MIB * rng.randrange(500)
    power, heat = rng.randrange(400_000, 700_000), rng.randrange(60, 80)
    return Gpu(busy, busy // 2, used, power, heat, 1980, used - GIB, 0, 1, 80 * GIB, 700_000, 1980)


def _tables(now, processes, gpus, rng):
    held, cache = sum(row.memory for row in processes.values()), 8 * GIB + 4096 * rng.randrange(9999)
    cgroup = Cgroup(held + cache, held, cache, cache // 2, GIB, now * 10**6, now * 10, 0, 0)
    free = 400 * GIB - held - 1024 * rng.randrange(10**6)
    return {
        Cgroup: {0: cgroup._replace(memory_max=128 * GIB, oom=0, oom_kill=0)},
        Neighbours: {0: Neighbours(0, 0)},
        Host: {0: Host(free, now * 9000, now * 64_000, memory_total=512 * GIB)},
        Shm: {0: Shm(GIB, 16 * GIB)},
        JobTotals: {0: JobTotals(now * 9000, held, now * MIB, now * 80)},
        Peaks: {0: Peaks(len(processes) * (GIB + 80 * MIB), GIB, 60 * GIB)},
        Process: processes,
        Gpu: gpus,
    }


def _without_time(body):
    time = bytearray()
    _put(time, _first_number(body))
    return body[len(time) :]


def _frame(mark, body):
    frame = bytearray(mark)
    _put(frame, len(body))
    return bytes(frame + body + zlib.crc32(body).to_bytes(4, "little"))
