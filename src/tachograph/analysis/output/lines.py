"""The last lines of a job's output, each without the labels that launchers put before it."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from tachograph.analysis import thresholds
from tachograph.record.output import Chunk

_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_NAMED_LABEL = (
    r"\[rank(?P<rank>\d{1,9})\]: ?"  # PyTorch
    r"|\[default(?P<local_rank>\d{1,9})\]:"  # torchrun --tee
    r"|\[\d+,\d+\]<std(?:out|err)>:"  # mpirun --tag-output
    r"|\(\S+ pid=(?P<pid>\d{1,9})[^)]*\)(?: |$)"  # Ray and vLLM
)
# The last is that of `srun --label`. A numbered native frame looks much the same.
_LABEL = re.compile(rf"{_NAMED_LABEL}| *\d{{1,6}}: (?!0x)")
_LABELLED_TRACEBACK = re.compile(rf"(?:{_NAMED_LABEL})+Traceback \(")


class Writer(NamedTuple):
    """What a line's labels tell of the process that wrote it."""

    labels: str = ""
    rank: int | None = None
    local_rank: int | None = None
    pid: int | None = None


class OutputLine(NamedTuple):
    time: float
    stream: int
    writer: Writer
    text: str


def last_lines(chunks: Iterable[Chunk]) -> list[OutputLine]:
    """In order of their arrival."""
    whole: list[tuple[float, int, bytes]] = []
    unfinished: dict[int, tuple[float, bytes]] = {}
    for chunk in _last_chunks(chunks):
        *ended, rest = re.split(rb"\r\n|[\r\n]", unfinished.get(chunk.stream, (0, b""))[1] + chunk.data)
        whole += ((chunk.time, chunk.stream, data) for data in ended)
        unfinished[chunk.stream] = (chunk.time, rest[-thresholds.MAX_LINE_BYTES :])
    whole += ((time, stream, rest) for stream, (time, rest) in unfinished.items() if rest)
    whole.sort(key=lambda line: line[0])
    return [_line(*line) for line in whole[-thresholds.OUTPUT_TAIL_LINES :]]


def _last_chunks(chunks: Iterable[Chunk]) -> Iterable[Chunk]:
    tail: deque[Chunk] = deque()
    size = 0
    for chunk in chunks:
        tail.append(chunk)
        size += len(chunk.data)
        while size - len(tail[0].data) >= thresholds.OUTPUT_TAIL_BYTES:
            size -= len(tail.popleft().data)
    return tail


def _line(time: float, stream: int, data: bytes) -> OutputLine:
    text = _COLOUR.sub("", data[: thresholds.MAX_LINE_BYTES].decode(errors="replace"))
    # A traceback begins wherever the cursor is, which may be at the end of a progress bar.
    traceback = _LABELLED_TRACEBACK.search(text) if "Traceback (" in text else None
    start = end = traceback.start() if traceback and not _LABEL.match(text) else 0
    numbers: dict[str, int] = {}
    while label := _LABEL.match(text, end):
        end = label.end()
        numbers |= {name: int(digits) for name, digits in label.groupdict().items() if digits}
    return OutputLine(time, stream, Writer(text[start:end].strip(), **numbers), text[end:])
