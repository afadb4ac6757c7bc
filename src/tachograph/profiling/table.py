"""A profile as a table for the terminal."""

from __future__ import annotations

import os
import re

from tachograph.common.units import counted, format_size
from tachograph.diagnosis.verdict import Line
from tachograph.profiling.model import Profile, native_name
from tachograph.record.frames import INSTALLED

_MOST_LINES, _MOST_PROCESSES = 15, 8
_SMALLEST_SHARE = 0.002
_INDENT = " " * 19
_STANDARD_LIBRARY = re.compile(r".*/lib(?:64)?/python3\.\d+t?/")


def as_lines(profile: Profile) -> list[str]:
    """They hold the job's own text, so whoever prints them must make them safe for a terminal."""
    rows = [f"{profile.run}: {profile.summary}" if profile.run else profile.summary]
    if profile.total:
        shown = [
            line for line in profile.lines[:_MOST_LINES] if line.bytes >= _SMALLEST_SHARE * profile.total
        ]
        rows += ["", f"{'SIZE':>10}  SHARE  ALLOCATED AT"]
        for line in shown:
            rows += _describe(profile, line)
        if rest := profile.lines[len(shown) :]:
            rows.append(_row(profile, sum(line.bytes for line in rest), counted(len(rest), "other line")))
        rows += ["", f"{'SIZE':>10}  SHARE  PROCESS"]
        rows += [_row(profile, it.bytes, it.label) for it in profile.processes[:_MOST_PROCESSES]]
        if others := profile.processes[_MOST_PROCESSES:]:
            rows.append(_row(profile, sum(it.bytes for it in others), counted(len(others), "other process")))
    return rows + [""] * bool(profile.remarks) + profile.remarks


def place_of(line: Line) -> str:
    if line.file is None:
        return f"{native_name(line.library)}, which no line can be named for"
    return f"{_shortened(line.file)}{f':{line.line}' if line.line else ''} in {line.function}"


def _describe(profile: Profile, line: Line) -> list[str]:
    details = [
        *[f"{line.processes} processes"] * (line.processes > 1),
        *[f"on {line.node}"] * (len(profile.nodes) > 1),
        *[f"{format_size(line.requested)} asked for"] * (line.requested > 1.25 * line.bytes),
    ]
    rows = [_row(profile, line.bytes, place_of(line) + (f" ({', '.join(details)})" if details else ""))]
    if line.source:
        rows.append(f"{_INDENT}  {line.source}")
    # Which module an import happened to be loading says little.
    if line.stack and (inner := line.stack[0])["file"] != line.file and inner["function"] != "<module>":
        where = "" if inner["file"].startswith("<") else f" ({_shortened(inner['file'])})"
        rows.append(f"{_INDENT}  through {inner['function']}{where}")
    return rows


def _row(profile: Profile, size: int, text: str) -> str:
    return f"{format_size(size):>10}  {size / profile.total:>5.0%}  {text}"


def _shortened(file: str) -> str:
    if installed := INSTALLED.match(file):
        return file[installed.start(2) :]
    if standard := _STANDARD_LIBRARY.match(file):
        return file[standard.end() :]
    return file.removeprefix(os.getcwd().rstrip("/") + "/") if os.getcwd() != "/" else file
