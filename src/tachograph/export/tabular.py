"""A run's metrics as CSV or Parquet, with a row for each value: time,node,scope,id,metric,value."""

from __future__ import annotations

import shutil
import tempfile
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import polars as pl

from tachograph.export import dataframes
from tachograph.record.run import Recording

_CSV_DECIMALS = 3


def write_csv(recordings: list[Recording], destination: BinaryIO, everything: bool) -> None:
    integer = pl.col("value").cast(pl.Int64, strict=False)
    value = (
        pl.when(integer == pl.col("value"))
        .then(integer.cast(pl.String))
        .otherwise(pl.col("value").cast(pl.String))
    )
    destination.write(dataframes.NO_ROWS.write_csv().encode())
    for part in dataframes.parts(recordings, everything):
        cells = part.with_columns(_escape_formulas(pl.col("node", "id")), value=value)
        destination.write(cells.write_csv(include_header=False, float_precision=_CSV_DECIMALS).encode())


def write_parquet(recordings: list[Recording], destination: BinaryIO, everything: bool) -> None:
    # Polars appends to no file, so the parts are stored and then streamed into one.
    with tempfile.TemporaryDirectory(prefix="tacho-") as folder:
        paths: list[Path] = []
        combined = Path(folder, "combined")
        for part in chain([dataframes.NO_ROWS], dataframes.parts(recordings, everything)):
            paths.append(Path(folder, str(len(paths))))
            part.write_parquet(paths[-1], compression="lz4")
        pl.scan_parquet(paths, glob=False).sink_parquet(combined)
        with combined.open("rb") as file:
            shutil.copyfileobj(file, destination)


def _escape_formulas(cells: pl.Expr) -> pl.Expr:
    """Puts ' before a cell that starts like a formula, which a spreadsheet would otherwise run."""
    return cells.str.replace(r"^[=+\-@\t\r]", "'$0").replace("", None)
