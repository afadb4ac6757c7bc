"""The rows of the CSV, typed and compressed."""

from __future__ import annotations

import shutil
import tempfile
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import polars as pl

from tachograph.export import frames
from tachograph.record.run import Recording


def write_parquet(recordings: list[Recording], destination: BinaryIO, everything: bool) -> None:
    # Polars appends to no file, so the parts are stored and then streamed into one.
    with tempfile.TemporaryDirectory(prefix="tacho-") as folder:
        paths: list[Path] = []
        whole = Path(folder, "whole")
        for part in chain([frames.NO_ROWS], frames.parts(recordings, everything)):
            paths.append(Path(folder, str(len(paths))))
            part.write_parquet(paths[-1], compression="lz4")
        pl.scan_parquet(paths, glob=False).sink_parquet(whole)
        with whole.open("rb") as file:
            shutil.copyfileobj(file, destination)
