"""One row for each value: time,node,scope,id,metric,value."""

from __future__ import annotations

import csv
import heapq
from typing import TextIO

from tachograph.record.metrics import Measurement, measurements
from tachograph.record.run import Recording


def write_csv(recordings: list[Recording], destination: TextIO, everything: bool) -> None:
    writer = csv.writer(destination, lineterminator="\n")
    writer.writerow(Measurement._fields)
    streams = [measurements(recording, everything) for recording in recordings]
    for time, node, scope, label, metric, value in heapq.merge(*streams, key=lambda row: row.time):
        writer.writerow((f"{time:.3f}", _as_text(node), scope, _as_text(label), metric, value))


def _as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return "'" + cell if cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell
