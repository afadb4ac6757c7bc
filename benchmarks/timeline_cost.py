"""What the timeline costs, on generated records. Run it as root: `python -m benchmarks.timeline_cost`.

Names on the command line choose among the measurements. It exits with 1 if a target is missed.
"""

import json
import shutil
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from urllib.request import Request, urlopen

import polars as pl

from benchmarks.recorder_cost import cpu_seconds, report
from tachograph.common.units import DAY, GIB, HOUR, MIB
from tachograph.record.run import StoredRun
from tachograph.record.sample_arrays import Samples
from tachograph.system import procfs
from tachograph.targets.runs import recordings_of
from tachograph.timeline import signals
from tachograph.timeline.points import FIRST, VALUE
from tachograph.timeline.query import timeline
from tests.helpers.command import Tacho
from tests.helpers.long_records import gpu_node
from tests.rigs.network import loopback_only

PIXELS, ROUNDS = 1000, 31


def cpu_time(work, *arguments):
    start = time.process_time()
    work(*arguments)
    return time.process_time() - start


def query(folder, *stretch):
    """The timeline, read from the run's folder with nothing kept in memory."""
    run = StoredRun.open(folder)
    return timeline(run, recordings_of(run), *stretch, pixels=PIXELS)


def megabytes(folder):
    return round(sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6)


def write_csv(folder, path):
    """The CSV that is quickest to scan: a line for each sample, with only the timeline's series."""
    (recording,) = StoredRun.open(folder).recordings()
    with path.open("wb") as file:
        for start in range(0, 10 * DAY, 3 * HOUR):
            samples = Samples(recording.samples, start, start + 3 * HOUR)
            points = signals.read(recording, samples).during(start, start + 3 * HOUR)
            frame = pl.DataFrame(
                {"time": points.spans[FIRST], **dict(zip(points.names, points.series[:, VALUE]))}
            )
            frame = frame.with_columns(pl.exclude("^.*percent$").cast(pl.Int64))
            frame.write_csv(file, include_header=not start)


def thin_csv(path):
    values, pixel = pl.exclude("time"), pl.col("time") // (10 * DAY / PIXELS)
    extremes = values.min().name.suffix(":low"), values.mean(), values.max().name.suffix(":high")
    assert len(pl.scan_csv(path).group_by(pixel).agg(*extremes).sort("time").collect()) == PIXELS


def ten_node_days(folder):
    one, long, wide = folder / "one", folder / "long", folder / "wide"
    gpu_node(one, DAY)
    gpu_node(long, 10 * DAY)
    first_one, first_long = cpu_time(query, one), cpu_time(query, long)
    print(f"first query, which makes the index: {first_one:.1f} s for a day, {first_long:.1f} s for ten")
    print(f"a day's samples: {megabytes(one / 'recorders')} MB; its index: {megabytes(one / 'index')} MB")
    for number in range(10):  # their samples are the same, and so would their indexes be
        node = Path(gpu_node(wide, DAY, f"node-{number}").folder)
        shutil.copytree(next(one.glob("index/*")), wide / "index" / node.name)

    rounds = [[cpu_time(query, each) for each in (one, long, wide)] for _ in range(ROUNDS)]
    day, ten_days, ten_nodes = map(statistics.median, zip(*rounds))
    for span in (DAY, 2 * HOUR, HOUR, 600):
        zoom = statistics.median(cpu_time(query, long, 5 * DAY, 5 * DAY + span) for _ in range(5))
        print(f"zoom to {span} s of ten days: {zoom * 1000:.0f} ms")
    write_csv(long, folder / "samples.csv")
    scan = min(cpu_time(thin_csv, folder / "samples.csv") for _ in range(2))
    slower, size = max(ten_days, ten_nodes), (folder / "samples.csv").stat().st_size / 1e6
    return all(
        [
            report("ten days of a node over one", ten_days / day, 2, f"{ten_days:.3f} and {day:.3f} s"),
            report("a day of ten nodes over one", ten_nodes / day, 2, f"{ten_nodes:.3f} and {day:.3f} s"),
            report("the slower over polars", slower / scan, 0.2, f"{scan:.2f} s for {size:.0f} MB of CSV"),
        ]
    )


def many_gpus(folder):
    with ExitStack() as cleanup, loopback_only():
        tacho = Tacho(folder, cleanup)
        for number in range(128):
            gpu_node(
                tacho.home / "runs" / "many", HOUR, f"node-{number}", utilization=30 if number == 77 else 90
            )
        server = tacho.start("ui")
        address, token = server.stdout.readline().strip().split("/?token=")

        def get(path):
            before = cpu_seconds([server.pid])
            request = Request(f"{address}/page/runs{path}", headers={"Authorization": f"Bearer {token}"})
            with urlopen(request) as response:
                content = response.read()
            print(
                f"GET {path or '/'}: {cpu_seconds([server.pid]) - before:.2f} s, {len(content) / 1e6:.1f} MB"
            )
            return json.loads(content)

        for path in ("", "/many", "/many/verdict"):
            get(path)
        for stretch in ("", "", "start=600&end=1200", "start=600&end=660"):
            answer = get(f"/many/timeline?{stretch}")
            assert answer["gpu_count"] == 1024 and answer["heat_map"]["nodes"][0]["name"] == "node-77"
        peak = procfs.field(procfs.read(f"/proc/{server.pid}/status"), b"VmHWM:", 1024)
    return report(
        "the server's peak RSS in GiB, for an hour of 1,024 GPUs", peak / GIB, 1, f"{peak // MIB} MiB"
    )


if __name__ == "__main__":
    measurements, results = {measure.__name__: measure for measure in (ten_node_days, many_gpus)}, []
    for name in sys.argv[1:] or measurements:
        with tempfile.TemporaryDirectory() as scratch:
            results.append(measurements[name](Path(scratch)))
    sys.exit(not all(results))
