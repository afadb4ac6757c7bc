"""Calling `tachograph.mark` from the test's own process."""

from pathlib import Path

from tachograph import marking
from tachograph.record.marks import read_marks
from tachograph.record.run import StoredRun
from tests.helpers.records import Record


def join_run(tmp_path, monkeypatch):
    """Makes this process part of a run, and returns the run's file of marks."""
    path = Path(Record(tmp_path, uptime_origin=0).folder, "marks")
    monkeypatch.setenv("TACHO_MARKS", str(path))
    monkeypatch.setattr(marking, "_allowed_at", 0)
    monkeypatch.setattr(marking, "_stuck", None)
    monkeypatch.setattr(marking, "_WRITE_TIMEOUT_SECONDS", 60)  # or a slow test machine would lose marks
    return path


def texts(path):
    return [mark.text for mark in read_marks(StoredRun.open(path.parents[2]).recordings()[0])]
