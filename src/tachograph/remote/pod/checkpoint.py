"""A checkpoint of a record: the part that gives the verdict and the timeline's outline, in a bounded size."""

from __future__ import annotations

import json
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from tachograph.common.units import KIB
from tachograph.record import layout
from tachograph.record.heap import WHOLE_JOB
from tachograph.record.sample_reader import SampleFile
from tachograph.record.tables import HeapSite, HeapTotals
from tachograph.remote.pod.feed import chunk_ends, is_text, pieces_of
from tachograph.targets.protocol.pod_log import Piece

ByteRange = tuple[int, int]

_OUTPUT_BYTES = 256 * KIB
_FRAME_BYTES = 256 * KIB  # for the end of a file of samples, and as much again for its outline
_TEXT_BYTES = 512 * KIB  # which shrinks to about a tenth
_FIRST_EVENTS_BYTES = _TEXT_BYTES // 4
_SUMMARY_BYTES = 1024 * KIB
_STACKS_BYTES = 128 * KIB  # for the end of each of their files
_MAX_SITES_BYTES = 8 * _TEXT_BYTES
# Files up to these sizes are kept whole, since their parts could add up to as much.
_WHOLE_SAMPLES_BYTES, _WHOLE_TEXT_BYTES = 2 * _FRAME_BYTES, 2 * _TEXT_BYTES
_MAX_FRAMING_BYTES = 12  # around a frame's body: the mark, the length and the checksum
_NAMES = (
    layout.STACK_NAMES,
    *(it + layout.HEAP_SITES_SUFFIX for it in (layout.COLLECTIVES, layout.GPU_HEAP)),
)
_ABOUT_A_PROCESS = re.compile(rb'"event":"process(_named|_ended)?","id":(\d+)')


def checkpoint_pieces(folder: Path, sizes: dict[str, int]) -> Iterator[Piece]:
    """The checkpoint of the record as it was when its files had these sizes."""
    kept = _last_output(folder, sizes)
    for name, size in sizes.items():
        if name in (layout.SAMPLES, layout.COLLECTIVES, layout.GPU_HEAP):
            kept[name] = _outline(folder / name, size)
        elif name == layout.SUMMARY:
            kept[name] = [(0, min(size, _SUMMARY_BYTES))]
        elif name == layout.HEAP:
            kept[name] = _outline(folder / name, size, _peak_time(folder / name))
        elif name.endswith(layout.EVENTS_SUFFIX):
            kept[name] = _events(folder / name, size)
        elif name in layout.STACK_LEVELS or name.startswith(layout.STACK_SAMPLES_PREFIX):
            kept[name] = [(max(0, size - _STACKS_BYTES), size)]  # a reader finds the first whole slice
        elif name in _NAMES:
            kept[name] = _first_and_last_lines(folder / name, size)
        elif name in (layout.MARKS, layout.PROVENANCE) or not (
            is_text(name) or name.startswith(layout.OUTPUT_PREFIX)
        ):
            kept[name] = [(0, min(size, _TEXT_BYTES))]
    for stream in layout.HEAP_STREAMS:
        if (name := stream + layout.HEAP_SITES_SUFFIX) in sizes:
            kept[name] = _sites(folder / stream, sizes[name], kept.get(stream, []))
    for name in sorted(
        kept, key=lambda name: (name != layout.METADATA, name.endswith(layout.EVENTS_SUFFIX), name)
    ):
        for start, end in _joined(kept[name]):
            yield from pieces_of(folder / name, start, end)


def _last_output(folder: Path, sizes: dict[str, int]) -> dict[str, list[ByteRange]]:
    kept, room = {}, _OUTPUT_BYTES
    for name in sorted((name for name in sizes if name.startswith(layout.OUTPUT_PREFIX)), reverse=True)[:2]:
        with suppress(FileNotFoundError), (folder / name).open("rb") as file:
            size = sizes[name]
            start = max((end for end in chunk_ends(file, 0, size - room)), default=0)
            kept[name] = [(start, size)]
            if (room := room - (size - start)) <= 0:
                break
    return kept


def _outline(path: Path, size: int, moment: float | None = None) -> list[ByteRange]:
    """The header, key frames from all over, and every frame at the start, at `moment` and at the end."""
    keys = (
        [key for key in SampleFile(path).key_frames if key[1] < size] if size > _WHOLE_SAMPLES_BYTES else []
    )
    if not keys:
        return [(0, min(size, _WHOLE_SAMPLES_BYTES))]
    offsets = [*(offset for _, offset, _ in keys), size]
    ending = min(bisect_right(offsets, size - _FRAME_BYTES), max(0, len(keys) - 2))
    ranges = [(0, offsets[1]), (offsets[ending], size)]
    if moment is not None:
        block = max(0, bisect_right([time for time, _, _ in keys], moment) - 1)
        ranges.append((offsets[block], offsets[block + 1]))
    # A power of two, so that each outline is made of frames which the one before it had.
    step = 1 << (sum(body for _, _, body in keys) // _FRAME_BYTES).bit_length()
    return ranges + [
        (offset, min(size, offset + body + _MAX_FRAMING_BYTES)) for _, offset, body in keys[::step]
    ]


def _peak_time(path: Path) -> float | None:
    last = SampleFile(path).last()
    peak_ms = last.row(HeapTotals, WHOLE_JOB).peak_at_ms if last else None
    return None if peak_ms is None else peak_ms / 1000


def _events(path: Path, size: int) -> list[ByteRange]:
    """The first and last events, and between them all but those about processes that ended long ago."""
    if size <= _WHOLE_TEXT_BYTES:
        return [(0, size)]
    kept: list[ByteRange] = []
    others: list[ByteRange] = []
    living: dict[bytes, list[ByteRange]] = {}
    for span, line in _lines(path, size):
        if span[0] < _FIRST_EVENTS_BYTES or span[1] > size - _TEXT_BYTES:
            kept.append(span)
        elif not (found := _ABOUT_A_PROCESS.search(line)):
            others.append(span)
        elif found[1] == b"_ended":
            # Without its ending, a process that started among the first would seem to live on.
            if living.pop(found[2], None) is None:
                kept.append(span)
        elif found[1] is None:
            living[found[2]] = [span]
        elif found[2] in living:
            living[found[2]][1:] = [span]
    return kept + _newest(others) + _newest([span for each in living.values() for span in each])


def _sites(heap: Path, size: int, snapshots: list[ByteRange]) -> list[ByteRange]:
    """The definitions that these snapshots refer to."""
    if size <= _WHOLE_TEXT_BYTES:
        return [(0, size)]
    samples, path = SampleFile(heap), heap.with_name(heap.name + layout.HEAP_SITES_SUFFIX)
    keys = samples.key_frames
    sites: set[int] = set()
    for start, end in _joined(snapshots):
        inside = [index for index, (_, offset, _) in enumerate(keys) if start <= offset < end]
        for index in inside:
            time = keys[index][0]
            until, next_offset, _ = keys[index + 1] if keys[index + 1 : index + 2] else (float("inf"), end, 0)
            for sample in samples.between(time, until if next_offset <= end else time):
                sites.update(sample.rows(HeapSite))
    kept = []
    frames: set[int] = set()
    for kind, wanted in (("site", sites), ("frame", frames)):
        for span, line in _lines(path, size):
            if (found := re.match(rb'\{"%s":(\d+)' % kind.encode(), line)) and int(found[1]) in wanted:
                with suppress(ValueError):
                    frames.update(json.loads(line).get("stack", ()))
                    kept.append(span)
    return _newest(sorted(kept), _MAX_SITES_BYTES)


def _first_and_last_lines(path: Path, size: int) -> list[ByteRange]:
    """A loop's stacks are named early, and a failure's late."""
    if size <= 2 * _WHOLE_TEXT_BYTES:
        return [(0, size)]
    spans = (span for span, _ in _lines(path, size))
    return [it for it in spans if it[1] <= _WHOLE_TEXT_BYTES or it[0] >= size - _WHOLE_TEXT_BYTES]


def _lines(path: Path, size: int) -> Iterator[tuple[ByteRange, bytes]]:
    with path.open("rb") as file:
        start = 0
        while (line := file.readline()) and start + len(line) <= size:
            yield (start, start + len(line)), line
            start += len(line)


def _newest(ranges: list[ByteRange], room: int = _TEXT_BYTES) -> list[ByteRange]:
    return [(start, end) for start, end in reversed(ranges) if (room := room - (end - start)) >= 0]


def _joined(ranges: Iterable[ByteRange]) -> list[ByteRange]:
    joined: list[ByteRange] = []
    for start, end in sorted(ranges):
        if joined and start <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(end, joined[-1][1])
        else:
            joined.append((start, end))
    return joined
