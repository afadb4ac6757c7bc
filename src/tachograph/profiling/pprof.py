"""A profile in pprof's format: a gzipped protocol buffer. The numbers are the fields of its profile.proto."""

from __future__ import annotations

import gzip

from tachograph.analysis.profile.model import ProfileKind
from tachograph.profiling.report import ProfileReport, native_name
from tachograph.record.frames import Frame
from tachograph.record.heap import StackTotal


class _Numbering(dict[object, int]):
    """Gives each new key the next number, from 1."""

    def __missing__(self, key: object) -> int:
        return self.setdefault(key, len(self) + 1)


def as_pprof(report: ProfileReport) -> bytes:
    strings: dict[str, int] = {"": 0}
    functions, locations = _Numbering(), _Numbering()
    fields = []

    def text(value: str) -> int:
        return strings.setdefault(value, len(strings))

    def location(frame: Frame) -> int:
        key = (frame.file, frame.function)
        if key not in functions:
            # Given a system name too, pprof would take `<module>` for C++ and strip it.
            names = {2: text(frame.function), 4: text(frame.file)}
            fields.append(_field(5, _message({1: functions[key], **names})))
        if frame[:3] not in locations:
            line = _message({1: functions[key], 2: max(0, frame.line or 0)})
            fields.append(_field(4, _message({1: locations[frame[:3]], 3: 1, 4: line})))
        return locations[frame[:3]]

    fields.append(_field(1, _message({1: text(_sample_type(report)), 2: text(report.kind.unit)})))
    # One mapping that claims to be fully named, so that pprof looks for no binary.
    fields.append(_field(3, _message({1: 1, 5: text(report.run or "python"), 7: 1, 8: 1, 9: 1})))
    for part, entry in report.entries():
        stack = b"".join(_varint(location(frame)) for frame in _frames(entry))
        labels = {
            "node": part.profile.node,
            "device": None if part.profile.device is None else str(part.profile.device),
            "pid": str(entry.pid),
            "process": part.label(entry.pid),
            "state" if report.kind is ProfileKind.TIME else "library": entry.library,
        }
        tags = [_field(3, _message({1: text(key), 2: text(value)})) for key, value in labels.items() if value]
        fields.append(_field(2, _message({1: stack, 2: _varint(entry.amount)}) + b"".join(tags)))
    fields.append(_field(10, round((report.seconds or 0) * 1e9)))
    fields += [_field(13, text(comment)) for comment in (report.summary, *report.remarks)]
    fields += [_field(6, value.encode(errors="backslashreplace")) for value in strings]
    return gzip.compress(b"".join(fields), mtime=0)


def _sample_type(report: ProfileReport) -> str:
    if report.kind is ProfileKind.TIME:
        return "wall"
    return "alloc_space" if report.view == "allocated" else "inuse_space"


def _frames(entry: StackTotal) -> tuple[Frame, ...]:
    if entry.arena or not entry.stack:
        return (Frame("", None, native_name(entry.library, entry.arena)),)
    return entry.stack


def _message(fields: dict[int, int | bytes]) -> bytes:
    return b"".join(_field(number, value) for number, value in fields.items())


def _field(number: int, value: int | bytes) -> bytes:
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    return _varint(number << 3 | 2) + _varint(len(value)) + value


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])
