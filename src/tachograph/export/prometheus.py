"""The present state of the runs, for Prometheus to scrape."""

from __future__ import annotations

import re
import time
from collections.abc import Iterable, Iterator

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import Metric

from tachograph.common.errors import TachoError
from tachograph.common.units import MINUTE
from tachograph.diagnosis.diagnose import diagnose
from tachograph.export import dataframes
from tachograph.record.metrics import COUNTERS, unit_of
from tachograph.record.run import Recording, StoredRun
from tachograph.targets.runs import recordings_of

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_RETENTION_SECONDS = 15 * MINUTE  # after a run's end, so that an alert can fire on how a run ended
_DECIMALS = 6  # whole microseconds, without the noise of scaling
_SCOPES = ("container", "host", "gpu")  # processes come and go, and each would leave series behind
_ID_LABELS = {"host": "mount", "gpu": "uuid"}
# Prometheus wants base units, keeps `_count` for histograms, and takes `_d` for days.
_SUFFIXES = (
    ("_usec$", "_seconds", 1e-6),
    ("_mw$", "_watts", 1e-3),
    ("_mhz$", "_hertz", 1e6),
    ("_temperature$", "_temperature_celsius", 1),
    ("_utilization$", "_utilization_percent", 1),
    ("_per_second$", "_bytes_per_second", 1),
    ("_fd_count$", "_fds", 1),
    ("_state_d$", "_state_disk_wait", 1),
)
_RUN_METRIC_HELP = {
    "run_running": "Whether the run is running, or queued.",
    "run_cause": "Always 1. The label says why the run ended.",
    "run_exit_code": "The job's exit code, or 128 plus the signal that ended it.",
    "run_duration_seconds": "How long the run has lasted.",
    "run_peak_memory_bytes": "The most that the job has held on one node.",
    "sample_timestamp_seconds": "When the values of this recorder were sampled.",
    "runs_unreadable": "Runs that could not be read for this scrape.",
}

_Reading = tuple[str, dict[str, str], float | None]


class _Scrape(CollectorRegistry):
    """A registry that holds the readings of one scrape."""

    def __init__(self, readings: list[_Reading]) -> None:
        super().__init__()
        self._readings = readings

    def collect(self) -> Iterable[Metric]:
        families: dict[str, Metric] = {}
        for metric, labels, value in self._readings:
            name, scale = _prometheus_name(metric)
            kind, suffix = ("counter", "_total") if metric in COUNTERS else ("gauge", "")
            if value is not None:
                help_text = _RUN_METRIC_HELP.get(metric, f"{metric}, as in Tachograph's docs/metrics.md.")
                family = families.setdefault(name, Metric(name, help_text, kind))
                family.add_sample(name + suffix, labels, round(value * scale, _DECIMALS))
        return families.values()


def exposition(runs: Iterable[StoredRun]) -> bytes:
    """The runs' metrics in Prometheus's text format. A run that cannot be read is only counted."""
    readings: list[_Reading] = []
    unreadable = 0
    for run in runs:
        try:
            readings += list(_of_run(run, recordings_of(run)))
        except (TachoError, OSError):
            unreadable += 1
    return generate_latest(_Scrape([*readings, ("runs_unreadable", {}, unreadable)]))


def _of_run(run: StoredRun, recordings: list[Recording]) -> Iterator[_Reading]:
    since = time.time() - _RETENTION_SECONDS
    if not any(each.is_running or each.last_written_at() > since for each in recordings):
        return
    verdict, labels = diagnose(run, recordings, brief=True), {"run": run.id, "name": run.name}
    yield "run_running", labels, any(each.is_running for each in recordings)
    yield "run_cause", labels | {"cause": verdict.cause}, 1
    yield "run_exit_code", labels, verdict.exit_code
    yield "run_duration_seconds", labels, verdict.duration
    yield "run_peak_memory_bytes", labels, verdict.peak.memory
    for recording in recordings:
        own = labels | {
            "node": dataframes.as_unicode(recording.place.node),
            "recorder": recording.folder.name,
        }
        values = dataframes.latest(recording, _SCOPES)
        yield "sample_timestamp_seconds", own, values["time"].last()  # type: ignore[misc]
        for _, _, scope, which, metric, value in values.iter_rows():
            # An ended run's gauges are out of date, but its counters still hold.
            if recording.is_running or metric in COUNTERS:
                yield metric, own | ({_ID_LABELS[scope]: which} if which else {}), value


def _prometheus_name(metric: str) -> tuple[str, float]:
    """The metric's name in Prometheus, and the factor that converts its value."""
    for pattern, suffix, scale in _SUFFIXES:
        if re.search(pattern, metric):
            return "tacho_" + re.sub(pattern, suffix, metric), scale
    if metric not in _RUN_METRIC_HELP and unit_of(metric) == "bytes":
        return f"tacho_{metric}_bytes", 1
    return f"tacho_{metric}", 1
