"""Keeps the record's summary up to date, so that no reader has to decode days of samples."""

from __future__ import annotations

import os

from tachograph.analysis.summary.intervals import Summarizer
from tachograph.record import layout
from tachograph.record.sample_writer import SampleWriter
from tachograph.record.tables import SUMMARY_TABLES, Sample


class SummaryWriter:
    """Appends a row for each half minute. Readers make any that is missing from the samples."""

    def __init__(self, folder: str, interval: float) -> None:
        self._file = SampleWriter(os.path.join(folder, layout.SUMMARY), SUMMARY_TABLES)
        self._summarizer = Summarizer(interval)

    def add(self, sample: Sample) -> None:
        for interval in self._summarizer.add(sample):
            self._file.append(interval.end, interval.tables)
