"""A run as one HTML file: the dashboard's page, with the responses that it would ask the server for."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from tachograph.common.errors import TachoError
from tachograph.dashboard import captures, flames
from tachograph.dashboard.document import document
from tachograph.dashboard.log import read_log
from tachograph.dashboard.overview import Overview, blamed_node, explained, overview
from tachograph.dashboard.plotly_script import plotly_script
from tachograph.dashboard.processes import process_table
from tachograph.diagnosis.diagnose import diagnose, diagnosis_of
from tachograph.diagnosis.verdict import Verdict
from tachograph.record.run import Recording, StoredRun
from tachograph.targets.runs import recordings_of
from tachograph.timeline.lanes import lanes
from tachograph.timeline.model import Timeline
from tachograph.timeline.query import timeline

# These keep the file small enough to send.
_PIXELS = 2000
_HEAT_MAP_PIXELS = 600
_MAX_NODES = 4
_MAX_LOG_LINES = 5000
_OF_A_STRETCH = {"growth": flames.growth, "gpu-growth": flames.gpu_growth, "time": flames.time}


@dataclass(frozen=True)
class _Embedded:
    """The API's response at `path`, below the run's, to any request that has these parameters."""

    path: str
    parameters: dict[str, object]
    body: object = None
    error: str | None = None


def report_html(run: StoredRun, *, logs: bool = True) -> str:
    """The run's report.

    Without `logs`, it has no output, no command line, and nothing that the verdict quotes from them.
    """
    recordings = recordings_of(run)
    diagnosis, brief = diagnosis_of(run, recordings, with_quotes=logs), overview(run, recordings)
    verdict = diagnosis.verdict
    row, drawn = replace(brief.run, folder=""), _timeline(run, recordings, verdict)
    with_rows = [node.id for node in drawn.nodes[:_MAX_NODES]]
    detailed = [node for node in brief.nodes if node.id in with_rows]
    if not logs:
        row = replace(row, command=[], summary=verdict.summary)
    embedded = [
        _Embedded("", {}, Overview(row, verdict.summary, detailed)),
        _Embedded("/verdict", {}, explained(diagnosis)),
        _Embedded("/timeline", {}, drawn),
        _Embedded("/lanes", {}, lanes(recordings, None, None, _PIXELS)),
        _Embedded("/captures", {}, notes := captures.notes(run)),
        *(_embed(f"/captures/{note.id}", partial(captures.read, run, note.id)) for note in notes),
    ]
    for node in (each.id for each in detailed):
        embedded += _flame_graphs(run, recordings, node, drawn)
        embedded.append(_embed("/processes", partial(process_table, recordings), node=node))
        if logs:
            log = partial(read_log, recordings, limit=_MAX_LOG_LINES, is_for_later_searches=True)
            embedded.append(_embed("/log", log, node=node))
    return _document(run, embedded, has_logs=logs)


def timeline_html(run: StoredRun) -> str:
    """The timeline alone, for a notebook."""
    recordings = recordings_of(run)
    drawn = _timeline(run, recordings, diagnose(run, recordings))
    embedded = [
        _Embedded("/timeline", {}, drawn),
        _Embedded("/lanes", {}, lanes(recordings, None, None, _PIXELS)),
    ]
    for node in drawn.nodes[:_MAX_NODES]:
        embedded += _of_findings(run, recordings, node.id, drawn)
    return _document(run, embedded, is_bare=True)


def _document(run: StoredRun, embedded: list[_Embedded], **settings: bool) -> str:
    report = {"run": run.id, "made_at": time.time(), "embedded": embedded, **settings}
    return document(f"{run.name} · Tachograph", report | {"plotly": plotly_script()})


def _timeline(run: StoredRun, recordings: list[Recording], verdict: Verdict) -> Timeline:
    query = partial(timeline, run, recordings, findings=verdict.findings, blamed=blamed_node(verdict))
    coarse = query(pixels=_HEAT_MAP_PIXELS)
    if coarse.heat_map is None:
        return query(pixels=_PIXELS)
    return query(pixels=_HEAT_MAP_PIXELS, nodes=[node.id for node in coarse.heat_map.nodes[:_MAX_NODES]])


def _flame_graphs(
    run: StoredRun, recordings: list[Recording], node: str, drawn: Timeline
) -> Iterator[_Embedded]:
    for at in ("peak", "end"):
        yield _embed("/held", partial(flames.held, run, recordings), node=node, at=at)
    yield from _of_findings(run, recordings, node, drawn)
    yield _embed("/growth", partial(flames.growth, run, recordings), node=node, start=None, end=None)
    yield _embed("/gpu-held", partial(flames.gpu_held, run, recordings), node=node)
    yield _embed("/time", partial(flames.time, run, recordings), node=node, start=None, end=None)


def _of_findings(
    run: StoredRun, recordings: list[Recording], node: str, drawn: Timeline
) -> Iterator[_Embedded]:
    for marker in drawn.markers:
        if marker.node == node and marker.kind == "finding" and marker.end is not None:
            path, compute = f"/{marker.shows}", _OF_A_STRETCH[marker.shows]
            yield _embed(
                path, partial(compute, run, recordings), node=node, start=marker.time, end=marker.end
            )


def _embed(path: str, compute: Callable[..., object], **parameters: object) -> _Embedded:
    try:
        return _Embedded(path, parameters, compute(**parameters))
    except TachoError as error:
        return _Embedded(path, parameters, error=str(error))
