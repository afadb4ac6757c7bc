"""Parquet as pyarrow reads it."""

import polars as pl
import pyarrow.parquet

import tachograph
from tachograph.record.metrics import CORE
from tests.helpers.long_records import gpu_node


def test_csv_parquet_and_the_frame_have_the_same_rows_in_order_of_time(tacho):
    folder = tacho.home / "runs" / "made"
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
