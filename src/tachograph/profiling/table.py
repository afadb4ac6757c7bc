"""A profile as a table for the terminal."""

from __future__ import annotations

import os

from tachograph.analysis import thresholds
from tachograph.analysis.profile.model import LineTotal
from tachograph.common.units import counted
from tachograph.profiling.report import ProfileReport, native_name
from tachograph.record.frames import INSTALLED, STANDARD_LIBRARY

_MAX_LINES, _MAX_PROCESSES = 15, 8
_MIN_SHARE = 0.002  # less is the noise of sampling
_INDENT = " " * 19


def as_lines(report: ProfileReport) -> list[str]:
    """The table's rows. They hold the job's own text, so whoever prints them must make them safe."""
    rows = [f"{report.run}: {report.summary}" if report.run else report.summary]
    if report.total:
        shown = [pair for pair in report.lines[:_MAX_LINES] if pair[0].amount >= _MIN_SHARE * report.total]
        rows += ["", f"{'SIZE':>10}  SHARE  ALLOCATED AT"]
        for line, node in shown:
            rows += _describe(report, line, node)
        if rest := report.lines[len(shown) :]:
            rows.append(_row(report, sum(line.amount for line, _ in rest), counted(len(rest), "other line")))
        rows += ["", f"{'SIZE':>10}  SHARE  PROCESS"]
        rows += [_row(report, it.amount, it.label) for it in report.processes[:_MAX_PROCESSES]]
        if others := report.processes[_MAX_PROCESSES:]:
            rows.append(_row(report, sum(it.amount for it in others), counted(len(others), "other process")))
    return [*rows, "", *report.remarks] if report.remarks else rows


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


def _row(report: ProfileReport, amount: int, text: str) -> str:
    return f"{report.format(amount):>10}  {amount / report.total:>5.0%}  {text}"


def _shortened(file: str) -> str:
    if installed := INSTALLED.match(file):
        return file[installed.start(2) :]
    if standard := STANDARD_LIBRARY.match(file):
        return file[standard.end() :]
    return file.removeprefix(os.getcwd().rstrip("/") + "/") if os.getcwd() != "/" else file
