"""One row for each value: time,node,scope,id,metric,value."""

from __future__ import annotations

from typing import BinaryIO

import polars as pl

from tachograph.export import frames
from tachograph.record.run import Recording


def write_csv(recordings: list[Recording], destination: BinaryIO, everything: bool) -> None:
    whole = pl.col("value").cast(pl.Int64, strict=False)
    value = (
        pl.when(whole == pl.col("value"))
        .then(whole.cast(pl.String))
        .otherwise(pl.col("value").cast(pl.String))
    )
    destination.write(frames.NO_ROWS.write_csv().encode())
    for part in frames.parts(recordings, everything):
        cells = part.with_columns(_as_text(pl.col("node", "id")), value=value)
        destination.write(cells.write_csv(include_header=False, float_precision=3).encode())


def _as_text(cells: pl.Expr) -> pl.Expr:
    """A spreadsheet would run a cell that starts like a formula."""
    return cells.str.replace(r"^[=+\-@\t\r]", "'$0").replace("", None)
