"""The part of a record that gives the verdict and an outline of the timeline, in a bounded size."""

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

Stretch = tuple[int, int]  # of a file's bytes

_OUTPUT_BYTES = 256 * KIB
_FRAME_BYTES = 256 * KIB  # for the end of a file of samples, and as much again for its outline
_TEXT_BYTES = 512 * KIB  # which shrinks to about a tenth
_ABOUT_A_PROCESS = re.compile(rb'"event":"process(_named|_ended)?","id":(\d+)')


def essentials(folder: Path, sizes: dict[str, int]) -> Iterator[Piece]:
    """Of the record as it was when its files had these sizes."""
    kept = _last_output(folder, sizes)
    for name, size in sizes.items():
        if name == layout.SAMPLES:
            kept[name] = _outline(folder / name, size)
        elif name == layout.HEAP:
            kept[name] = _outline(folder / name, size, _peak_time(folder / name))
        elif name.endswith(layout.EVENTS_SUFFIX):
            kept[name] = _events(folder / name, size)
        elif name == layout.MARKS or not (is_text(name) or name.startswith(layout.OUTPUT_PREFIX)):
            kept[name] = [(0, min(size, _TEXT_BYTES))]
    for stream in layout.HEAP_STREAMS:
        if (name := stream + layout.HEAP_SITES_SUFFIX) in sizes:
            kept[name] = _sites(folder / stream, sizes[name], kept.get(stream, []))
    for name in sorted(
        kept, key=lambda name: (name != layout.METADATA, name.endswith(layout.EVENTS_SUFFIX), name)
    ):
        for start, end in _joined(kept[name]):
            yield from pieces_of(folder / name, start, end)


def _last_output(folder: Path, sizes: dict[str, int]) -> dict[str, list[Stretch]]:
    kept, room = {}, _OUTPUT_BYTES
    for name in sorted((name for name in sizes if name.startswith(layout.OUTPUT_PREFIX)), reverse=True)[:2]:
        with suppress(FileNotFoundError), (folder / name).open("rb") as file:
            size = sizes[name]
            start = max((end for end in chunk_ends(file, 0, size - room)), default=0)
            kept[name] = [(start, size)]
            if (room := room - (size - start)) <= 0:
                break
    return kept


def _outline(path: Path, size: int, moment: float | None = None) -> list[Stretch]:
    """The header, key frames from all over, and every frame at the start, at `moment` and at the end."""
    keys = [key for key in SampleFile(path).key_frames if key[1] < size] if size > 2 * _FRAME_BYTES else []
    if not keys:
        return [(0, min(size, 2 * _FRAME_BYTES))]
    offsets = [*(offset for _, offset, _ in keys), size]
    ending = min(bisect_right(offsets, size - _FRAME_BYTES), max(0, len(keys) - 2))
    stretches = [(0, offsets[1]), (offsets[ending], size)]
    if moment is not None:
        block = max(0, bisect_right([time for time, _, _ in keys], moment) - 1)
        stretches.append((offsets[block], offsets[block + 1]))
    # A power of two, so that each outline is made of frames which the one before it had.
    step = 1 << (sum(body for _, _, body in keys) // _FRAME_BYTES).bit_length()
    framing = 12  # at the most: the mark, the length and the checksum
    return stretches + [(offset, min(size, offset + body + framing)) for _, offset, body in keys[::step]]


def _peak_time(path: Path) -> float | None:
    last = SampleFile(path).last()
    peak_ms = last.row(HeapTotals, WHOLE_JOB).peak_at_ms if last else None
    return None if peak_ms is None else peak_ms / 1000


def _events(path: Path, size: int) -> list[Stretch]:
    """The first and the last, and between them all but those about processes that ended long ago."""
    if size <= 2 * _TEXT_BYTES:
        return [(0, size)]
    kept: list[Stretch] = []
    others: list[Stretch] = []
    living: dict[bytes, list[Stretch]] = {}
    for stretch, line in _lines(path, size):
        if stretch[0] < _TEXT_BYTES // 4 or stretch[1] > size - _TEXT_BYTES:
            kept.append(stretch)
        elif not (found := _ABOUT_A_PROCESS.search(line)):
            others.append(stretch)
        elif found[1] == b"_ended":
            # Without its ending, a process that started among the first would seem to live on.
            kept += [stretch] * (found[2] not in living)
            living.pop(found[2], None)
        elif found[1] is None:
            living[found[2]] = [stretch]
        elif found[2] in living:
            living[found[2]][1:] = [stretch]
    return kept + _newest(others) + _newest([stretch for each in living.values() for stretch in each])


def _sites(heap: Path, size: int, snapshots: list[Stretch]) -> list[Stretch]:
    """The definitions that these snapshots refer to."""
    if size <= 2 * _TEXT_BYTES:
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
        for stretch, line in _lines(path, size):
            if (found := re.match(rb'\{"%s":(\d+)' % kind.encode(), line)) and int(found[1]) in wanted:
                with suppress(ValueError):
                    frames.update(json.loads(line).get("stack", ()))
                    kept.append(stretch)
    return _newest(sorted(kept), 8 * _TEXT_BYTES)


def _lines(path: Path, size: int) -> Iterator[tuple[Stretch, bytes]]:
    with path.open("rb") as file:
        start = 0
        while (line := file.readline()) and start + len(line) <= size:
            yield (start, start + len(line)), line
            start += len(line)


def _newest(stretches: list[Stretch], room: int = _TEXT_BYTES) -> list[Stretch]:
    return [(start, end) for start, end in reversed(stretches) if (room := room - (end - start)) >= 0]


def _joined(stretches: Iterable[Stretch]) -> list[Stretch]:
    joined: list[Stretch] = []
    for start, end in sorted(stretches):
        if joined and start <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(end, joined[-1][1])
        else:
            joined.append((start, end))
    return joined
