import csv
import io
import json

import polars as pl
import pytest

import tachograph
from tachograph.common.units import GIB
from tachograph.record.events import DiskFound, JobExited
from tachograph.record.metrics import CORE
from tachograph.record.tables import Disk, Host
from tests.helpers.long_records import gpu_node
from tests.helpers.records import Record


@pytest.fixture
def folder(tacho):
    return tacho.home / "runs" / "made"


def test_text_stays_text_and_sizes_stay_whole(export, folder):
    record = Record(folder, '=cmd|"a",b')
    mounts = ["/plain", "@SUM(1)", "-1", "\r=1", "/a\n,b", "/\udcff"]
    for key, mount in enumerate(mounts):
        record.add(DiskFound(time=0, id=key, mount=mount))
    host = Host(memory_total=3000 * GIB + 1, memory_available=2000 * GIB)
    record.sample(0.5, more={Disk: dict.fromkeys(range(6), Disk(free=1)), Host: {0: host}})
    rows = list(csv.DictReader(io.StringIO(export().stdout.decode(), newline="")))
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


def test_a_run_without_samples_gives_files_without_rows(export, folder):
    Record(folder)
    assert export().stdout == b"time,node,scope,id,metric,value\n"
    assert pl.read_parquet(export("--format", "parquet").stdout).shape == (0, 6)
    assert json.loads(export("--format", "perfetto").stdout)["metadata"]["run"] == "made"


def test_a_trace_has_counters_marks_and_gaps(tacho, export, folder):
    record = Record(folder, uptime_origin=100)
    for time in [*range(5), *range(50, 55)]:
        record.sample(time, (3 if time == 51 else 1) * GIB)
    record.process_ended(55, 0, 1)
    record.add(JobExited(time=55, status=1))
    with open(f"{record.folder}/marks", "w") as marks:
        marks.write('102.500 epoch "3"\n')
    assert export("-o", "trace.json").returncode == 0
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
def test_flags_that_do_not_fit_are_refused_and_overwrite_nothing(tacho, export, flags, remedy):
    (tacho.folder / "kept").write_text("as it was")
    done = export(*flags)
    assert done.returncode == 1 and remedy in done.stderr
    assert (tacho.folder / "kept").read_text() == "as it was"


def test_a_node_name_stays_text_in_a_spreadsheet(tacho, export):
    Record(tacho.home / "runs/run", node="=cmd()").sample(0)
    assert export("--format", "csv", "-o", "out.csv").stdout == b""
    header, row, *_ = (tacho.folder / "out.csv").read_text().splitlines()
    assert (header, row.split(",")[:3]) == (
        "time,node,scope,id,metric,value",
        ["1700000000.000", "'=cmd()", "container"],
    )
