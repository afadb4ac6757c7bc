"""A profile as a table for the terminal."""

from __future__ import annotations

import os

from tachograph.analysis import thresholds
from tachograph.analysis.profile.model import LineTotal, ProfileKind
from tachograph.analysis.tensors import holding_of
from tachograph.analysis.time.phases import PHASES
from tachograph.common.units import counted
from tachograph.profiling.report import ProfileReport, native_name
from tachograph.record.frames import INSTALLED, STANDARD_LIBRARY, frame_to_name

_MAX_LINES, _MAX_PROCESSES, _MAX_RANKS = 15, 8, 16
_MIN_SHARE = 0.002  # less is the noise of sampling
_INDENT = " " * 19


def as_lines(report: ProfileReport) -> list[str]:
    """The table's rows. They hold the job's own text, so whoever prints them must make them safe."""
    rows = [f"{report.run}: {report.summary}" if report.run else report.summary]
    if report.total:
        shown = [pair for pair in report.lines[:_MAX_LINES] if pair[0].amount >= _MIN_SHARE * report.total]
        amount, where = ("TIME", "LINE") if report.kind is ProfileKind.TIME else ("SIZE", "ALLOCATED AT")
        rows += ["", f"{amount:>10}  SHARE  {where}"]
        for line, node in shown:
            rows += _describe(report, line, node)
        if rest := report.lines[len(shown) :]:
            rows.append(_row(report, sum(line.amount for line, _ in rest), counted(len(rest), "other line")))
        rows += [
            "",
            *(_phases(report) if report.view == "time" and report.phases else _processes(report, amount)),
        ]
    return [*rows, "", *report.remarks] if report.remarks else rows


def _processes(report: ProfileReport, heading: str) -> list[str]:
    rows = [f"{heading:>10}  SHARE  PROCESS"]
    rows += [_row(report, it.amount, it.label) for it in report.processes[:_MAX_PROCESSES]]
    if others := report.processes[_MAX_PROCESSES:]:
        rows.append(_row(report, sum(it.amount for it in others), counted(len(others), "other process")))
    return rows


def _phases(report: ProfileReport) -> list[str]:
    """Of many ranks, those that waited least."""
    labels = {(it.node, it.pid): it.label for it in report.processes}
    ordered = sorted(report.phases, key=lambda it: it.shares["peers"] + it.shares["gpu"])
    rows = ["".join(f"{phase.upper():>10}" for phase in PHASES) + "  PROCESS"]
    for it in sorted(ordered[:_MAX_RANKS], key=lambda it: it.rank or 0):
        shares = "".join(f"{it.shares[phase]:>10.0%}" for phase in PHASES)
        rows.append(f"{shares}  {labels.get((it.node, it.pid), f'pid {it.pid}')}")
    return [*rows, f"and {len(ordered) - _MAX_RANKS:,} that waited more"] if ordered[_MAX_RANKS:] else rows


def short_place(line: LineTotal) -> str:
    if line.frame is None:
        return f"{native_name(line.library)}, which no line can be named for"
    number = f":{line.frame.line}" if line.frame.line else ""
    return f"{_shortened(line.frame.file)}{number} in {line.frame.function}"


def _describe(report: ProfileReport, line: LineTotal, node: str) -> list[str]:
    details = []
    if line.processes > 1:
        details.append(f"{line.processes} processes")
    if len(report.nodes) > 1:
        details.append(f"on {node}")
    if report.kind is ProfileKind.TIME and line.library:
        details.append(f"most often {line.library}")
    if report.kind is ProfileKind.GPU_MEMORY and (holding := holding_of(line.stack)):
        details.append(f"{holding}, and more" if _is_mixed(report, line) else holding)
    if line.requested > thresholds.UNTOUCHED_RATIO * line.amount:
        details.append(f"{report.format(line.requested)} asked for")
    rows = [_row(report, line.amount, short_place(line) + (f" ({', '.join(details)})" if details else ""))]
    if line.frame and line.frame.source:
        rows.append(f"{_INDENT}  {line.frame.source}")
    # Which module an import happened to be loading says little.
    if line.frame and (inner := line.stack[0]).file != line.frame.file and inner.function != "<module>":
        where = "" if inner.file.startswith("<") else f" ({_shortened(inner.file)})"
        rows.append(f"{_INDENT}  through {inner.function}{where}")
    return rows


def _is_mixed(report: ProfileReport, line: LineTotal) -> bool:
    stacks = (entry.stack for _, entry in report.entries() if frame_to_name(entry.stack) == line.frame)
    return len(set(map(holding_of, stacks))) > 1


def _row(report: ProfileReport, amount: int, text: str) -> str:
    return f"{report.format(amount):>10}  {amount / report.total:>5.0%}  {text}"


def _shortened(file: str) -> str:
    if installed := INSTALLED.match(file):
        return file[installed.start(2) :]
    if standard := STANDARD_LIBRARY.match(file):
        return file[standard.end() :]
    return file.removeprefix(os.getcwd().rstrip("/") + "/") if os.getcwd() != "/" else file
