import csv
import io
import json

import polars as pl
import pyarrow.parquet
import pytest

import tachograph
from tachograph.common.units import GIB
from tachograph.record.metrics import CORE
from tachograph.record.tables import Disk, Host
from tests.helpers.long_records import gpu_node
from tests.helpers.records import Record


@pytest.fixture
def folder(tacho):
    return tacho.home / "runs" / "made"


def test_csv_parquet_and_the_frame_have_the_same_rows_in_order_of_time(tacho, folder):
    gpu_node(folder, 1500, gpus=1, processes=2)
    gpu_node(folder, 300, "node-b", gpus=1, processes=2, started_at=1_700_000_900.25)
    for name in ("out.csv", "out.parquet"):
        assert tacho("export", "-o", name).returncode == 0
    frame = tachograph.open(folder).metrics()
    assert pl.from_arrow(pyarrow.parquet.read_table(tacho.folder / "out.parquet")).equals(frame)
    assert pl.read_csv(tacho.folder / "out.csv", schema=frame.schema).fill_null("").equals(frame)
    assert frame["time"].is_sorted() and not frame.drop("value").is_duplicated().any()
    counts = dict(frame.filter(node="node-a", id="")["metric"].value_counts().rows())
    assert [counts[name] for name in CORE] == [1500] * 5
    # A rate needs the sample before, in whichever part that was. The generated counters restart thrice.
    assert counts["host_cpu_percent"] == 1500 - 1 - 3


def test_text_stays_text_and_sizes_stay_whole(tacho, folder):
    record = Record(folder, '=cmd|"a",b')
    mounts = ["/plain", "@SUM(1)", "-1", "\r=1", "/a\n,b", "/\udcff"]
    for key, mount in enumerate(mounts):
        record.event(0, "disk", id=key, mount=mount)
    host = Host(memory_total=3000 * GIB + 1, memory_available=2000 * GIB)
    record.sample(0.5, more={Disk: dict.fromkeys(range(6), Disk(free=1)), Host: {0: host}})
    rows = list(csv.DictReader(io.StringIO(tacho("export", text=False).stdout.decode(), newline="")))
    assert {(row["time"], row["node"]) for row in rows} == {("1700000000.500", '\'=cmd|"a",b')}
    shown = [row["id"] for row in rows if row["metric"] == "host_disk_free"]
    assert shown == ["/plain", "'@SUM(1)", "'-1", "'\r=1", "/a\n,b", "/\\udcff"]
    values = {row["metric"]: row["value"] for row in rows}
    assert (values["host_memory_total"], values["host_memory_percent"]) == (str(3000 * GIB + 1), "33.33")


def test_a_run_that_publishes_nothing_still_gives_all_on_request(folder):
    gpu_node(folder, 5, gpus=1, processes=2, collect=False)
    run = tachograph.open(folder)
    assert set(run.metrics()["scope"]) == {"host", "gpu", "process"}
    assert set(run.metrics(all=True).filter(scope="container")["metric"]) > set(CORE)


def test_a_run_without_samples_gives_files_without_rows(tacho, folder):
    Record(folder)
    assert tacho("export").stdout == "time,node,scope,id,metric,value\n"
    assert pl.read_parquet(tacho("export", "--format", "parquet", text=False).stdout).shape == (0, 6)
    assert json.loads(tacho("export", "--format", "perfetto").stdout)["metadata"]["run"] == "made"


def test_a_trace_has_counters_marks_and_gaps(tacho, folder):
    record = Record(folder, uptime_origin=100)
    for time in [*range(5), *range(50, 55)]:
        record.sample(time, (3 if time == 51 else 1) * GIB)
    record.process_ended(55, 0, 1)
    record.event(55, "exit", status=1)
    with open(f"{record.folder}/marks", "w") as marks:
        marks.write('102.500 epoch "3"\n')
    assert tacho("export", "-o", "trace.json").returncode == 0
    events = json.loads((tacho.folder / "trace.json").read_text())["traceEvents"]
    memory = [(each["ts"], each["args"]["value"]) for each in events if each["name"] == "process_memory 100"]
    assert sorted(memory) == [(0, GIB), (51e6, 3 * GIB), (52e6, GIB), (54e6, GIB), (55e6, 0)]
    slices = {(each["name"], each["ts"], each.get("dur")) for each in events if each["ph"] in "iX"}
    assert slices == {('epoch "3"', 2.5e6, None), ("no samples", 4e6, 46e6), ("Job exit", 55e6, None)}


@pytest.mark.parametrize(
    ("flags", "remedy"),
    [
        (["--format", "mlflow"], "--to RUN_ID"),
        (["--to", "abc"], "--format mlflow"),
        (["--format", "wandb", "--to", "abc", "-o", "kept"], "leave out -o"),
        (["nope", "-o", "kept"], "tacho ls"),
        (["-o", "kept/metrics.csv"], "give -o a file"),
    ],
)
def test_flags_that_do_not_fit_are_refused_and_overwrite_nothing(tacho, flags, remedy):
    (tacho.folder / "kept").write_text("as it was")
    done = tacho("export", *flags)
    assert done.returncode == 1 and remedy in done.stderr
    assert (tacho.folder / "kept").read_text() == "as it was"
