"""A run as one HTML file: the dashboard's page, with the answers that it would ask the server for."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from plotly.offline import get_plotlyjs

from tachograph.common.errors import TachoError
from tachograph.dashboard import captures, flames
from tachograph.dashboard.document import document
from tachograph.dashboard.log import read_log
from tachograph.dashboard.overview import Overview, explained, overview
from tachograph.dashboard.processes import process_table
from tachograph.diagnosis.diagnose import diagnose
from tachograph.diagnosis.verdict import Facts, Verdict
from tachograph.record.events import StartFailed
from tachograph.record.run import Recording, StoredRun
from tachograph.targets.runs import recordings_of
from tachograph.timeline.model import Timeline
from tachograph.timeline.query import timeline

_PIXELS, _HEAT_MAP_PIXELS = 2000, 600
_MOST_NODES = 4
_LOG_LINES = 5000
_FROM_THE_OUTPUT = ("error", "raised")  # the labels under which rules quote it


@dataclass(frozen=True)
class _Kept:
    """What the API would say at `path`, below the run's, to a request with these parameters among its own."""

    path: str
    parameters: dict[str, object]
    answer: object = None
    refusal: str | None = None


def report_html(run: StoredRun, *, logs: bool = True) -> str:
    """Without `logs`, it has no output, no command line, and nothing that the verdict quotes from them."""
    recordings = recordings_of(run)
    verdict, brief = diagnose(run, recordings), overview(run, recordings)
    row, detailed = replace(brief.run, folder=""), brief.nodes[:_MOST_NODES]
    if not logs:
        row, verdict = replace(row, command=[]), _without_quotes(verdict, recordings)
    drawn = _timeline(run, recordings, verdict)
    kept = [
        _Kept("", {}, Overview(row, verdict.summary, detailed)),
        _Kept("/verdict", {}, explained(verdict)),
        _Kept("/timeline", {}, drawn),
        _Kept("/captures", {}, notes := captures.notes(run)),
        *(_kept(f"/captures/{note.id}", partial(captures.read, run, note.id)) for note in notes),
    ]
    for node in (each.id for each in detailed):
        kept += _flame_graphs(run, recordings, node, drawn)
        kept.append(_kept("/processes", partial(process_table, recordings), node=node))
        if logs:
            kept.append(_kept("/log", partial(read_log, recordings, limit=_LOG_LINES), node=node))
    return _document(run, kept, has_logs=logs)


def timeline_html(run: StoredRun) -> str:
    """The timeline alone, for a notebook."""
    recordings = recordings_of(run)
    drawn = _timeline(run, recordings, diagnose(run, recordings))
    kept = [_Kept("/timeline", {}, drawn)]
    for node in drawn.nodes[:_MOST_NODES]:
        kept += _growth_of_findings(run, recordings, node.id, drawn)
    return _document(run, kept, is_bare=True)


def _document(run: StoredRun, kept: list[_Kept], **settings: bool) -> str:
    report = {"run": run.id, "made_at": time.time(), "kept": kept, **settings}
    return document(f"{run.name} · Tachograph", report | {"plotly": get_plotlyjs()})


def _timeline(run: StoredRun, recordings: list[Recording], verdict: Verdict) -> Timeline:
    query = partial(timeline, run, recordings, findings=verdict.findings)
    coarse = query(pixels=_HEAT_MAP_PIXELS)
    if coarse.heat_map is None:
        return query(pixels=_PIXELS)
    return query(pixels=_HEAT_MAP_PIXELS, nodes=[node.id for node in coarse.heat_map.nodes[:_MOST_NODES]])


def _flame_graphs(run: StoredRun, recordings: list[Recording], node: str, drawn: Timeline) -> Iterator[_Kept]:
    for at in ("peak", "end"):
        yield _kept("/held", partial(flames.held, run, recordings), node=node, at=at)
    yield from _growth_of_findings(run, recordings, node, drawn)
    yield _kept("/growth", partial(flames.growth, run, recordings), node=node, start=None, end=None)


def _growth_of_findings(
    run: StoredRun, recordings: list[Recording], node: str, drawn: Timeline
) -> Iterator[_Kept]:
    for marker in drawn.markers:
        if marker.node == node and marker.kind == "finding" and marker.end is not None:
            work = partial(flames.growth, run, recordings)
            yield _kept("/growth", work, node=node, start=marker.time, end=marker.end)


def _kept(path: str, work: Callable[..., object], **parameters: object) -> _Kept:
    try:
        return _Kept(path, parameters, work(**parameters))
    except TachoError as error:
        return _Kept(path, parameters, refusal=str(error))


def _without_quotes(verdict: Verdict, recordings: list[Recording]) -> Verdict:
    """Why a node did not start may quote its command or its output, also where another node speaks."""
    reasons = [event.reason for found in recordings if (event := found.first(StartFailed))]

    def unquoted(facts: Facts) -> Facts:
        return {
            label: text
            for label, text in facts.items()
            if label not in _FROM_THE_OUTPUT
            and not any(reason.removesuffix(".") in text for reason in reasons)
        }

    return replace(
        verdict,
        summary="Did not start." if verdict.cause == "start_failed" else verdict.summary,
        evidence=unquoted(verdict.evidence),
        findings=[replace(finding, evidence=unquoted(finding.evidence)) for finding in verdict.findings],
    )
