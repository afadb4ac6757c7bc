"""A loss that the job prints, and that has stopped being a number."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tachograph.analysis import thresholds
from tachograph.analysis.node import NodeModel
from tachograph.record.output import Chunk

_LOSS = re.compile(
    rb"""(?i)(?<![\w/.])([\w/.]{0,30}loss\w{0,20})['"]?[ \t]{0,4}[:=]?[ \t]{0,12}"""
    rb"""(?:tensor\(|np\.float\d+\()?['"]?[-+]?(?:(nan|inf)(?![a-z])|\.?\d)"""
)
_NOT_A_LOSS = re.compile(rb"(?i)best|min|scale|weight|coef|thresh")
_WORDS = b"nan", b"NaN", b"NAN", b"inf", b"Inf"
_TAIL_CHUNKS = 400


class Printed(NamedTuple):
    """One value of a loss."""

    time: float
    name: bytes
    is_finite: bool
    line: bytes


class BadLoss(NamedTuple):
    """From `first` on, no value under that name was finite."""

    first: Printed
    last_good: Printed | None
    is_after_a_gap: bool  # in the output that was kept, so it may have turned earlier


def bad_loss(node: NodeModel) -> BadLoss | None:
    if not node.recording.folder.is_dir():
        return None
    tail = deque(node.recording.output(thresholds.OUTPUT_TAIL_SEGMENTS).read(only_with=_WORDS), _TAIL_CHUNKS)
    latest: dict[bytes, deque[bool]] = {}
    for value in _printed(
        chunk._replace(data=chunk.data[-thresholds.OUTPUT_TAIL_BYTES // _TAIL_CHUNKS :]) for chunk in tail
    ):
        latest.setdefault(value.name, deque(maxlen=thresholds.NAN_VALUES)).append(value.is_finite)
    names = [name for name, last in latest.items() if len(last) == last.maxlen and not any(last)]
    return _turn(node, min(names, key=len)) if names else None


def _turn(node: NodeModel, name: bytes) -> BadLoss | None:
    first = last_good = None
    reached, has_gap = 0, False
    is_after_a_gap = False
    for chunk in node.recording.output().read():
        has_gap, reached = has_gap or chunk.offset > reached, chunk.offset + len(chunk.data)
        for value in _printed([chunk]) if name in chunk.data else ():
            if value.name == name and value.is_finite:
                first, last_good, has_gap = None, value, False
            elif value.name == name and first is None:
                first, is_after_a_gap = value, has_gap
    # An infinity that was always there is some starting value.
    is_real = first and (last_good or b"nan" in first.line.lower())
    return BadLoss(first, last_good, is_after_a_gap) if first and is_real else None


def _printed(chunks: Iterable[Chunk]) -> Iterator[Printed]:
    for chunk in chunks:
        for line in chunk.data.splitlines():
            for found in _LOSS.finditer(line[: thresholds.MAX_LINE_BYTES]) if b"loss" in line.lower() else ():
                if not _NOT_A_LOSS.search(found[1]):
                    yield Printed(chunk.time, found[1], not found[2], line)
