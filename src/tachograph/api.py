"""The Python interface (docs/python.md). Use it through the `tachograph` package."""

from __future__ import annotations

import html
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from tachograph.common.errors import TachoError
from tachograph.diagnosis.diagnose import diagnose
from tachograph.diagnosis.verdict import Verdict
from tachograph.job.spec import Job
from tachograph.record import store
from tachograph.record.run import StoredRun
from tachograph.targets.runs import recordings_of
from tachograph.targets.start import start_in_child

if TYPE_CHECKING:
    import polars


@dataclass(frozen=True)
class Chart:
    """An interactive chart, which a notebook shows when it is the last value of a cell."""

    html: str = field(repr=False)  # a whole document, which loads nothing from the network

    def _repr_html_(self) -> str:
        frame = 'title="Timeline" sandbox="allow-scripts" style="width:100%;height:720px;border:0"'
        return f'<iframe {frame} srcdoc="{html.escape(self.html)}"></iframe>'


@dataclass(frozen=True)
class Run:
    """A recorded run. Each method reads the record anew, so a live run is always up to date."""

    id: str
    name: str
    folder: Path

    def verdict(self) -> Verdict:
        """What `tacho why --json` prints."""
        record = StoredRun.open(self.folder)
        return diagnose(record, recordings_of(record))

    def metrics(self, *, all: bool = False) -> polars.DataFrame:
        """What `tacho export` writes. `all` adds the container metrics that the run does not publish."""
        from tachograph.export import dataframes

        return dataframes.whole(recordings_of(StoredRun.open(self.folder)), all)

    def timeline(self) -> Chart:
        """The dashboard's timeline of this run, for a notebook."""
        from tachograph.dashboard.report import timeline_html

        return Chart(timeline_html(StoredRun.open(self.folder)))


def run(job: Job, *, detach: bool = False) -> Run:
    """Run a job, and wait for its end unless `detach`. Its failure is in its verdict, and is not raised."""
    if not isinstance(job, Job):
        raise TachoError(f"{job!r} is not a Job: write tachograph.run(tachograph.Job({job!r}))")
    return _opened(start_in_child(job, detach))


def open(run: str | os.PathLike[str] | None = None) -> Run:
    """A run by its id, name or folder; by default the latest."""
    if not isinstance(run, (str, os.PathLike, type(None))):
        raise TachoError(f"{run!r} does not name a run: give its id, its name or its folder")
    return _opened(store.find(os.path.abspath(run) if isinstance(run, os.PathLike) else run))


def _opened(record: StoredRun) -> Run:
    return Run(record.id, record.name, record.folder.absolute())
