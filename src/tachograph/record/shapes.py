"""What readers rely on in a record's JSON, which has no checksum. Fields not listed may be anything."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from typing import Any

Shape = Callable[[Any], bool]

_ABSENT = object()


def parse(content: bytes, shape: Shape) -> Any:
    """None unless it is JSON of that shape."""
    try:
        value = json.loads(content)
    except (ValueError, RecursionError):
        return None
    return value if shape(value) else None


def parse_line(line: bytes, shape: Shape) -> Any:
    """A copy has zeros where a stretch never arrived, and the next line follows them."""
    return parse(line.rpartition(b"\0")[2], shape)


def _is(kind: type) -> Shape:
    return lambda value: type(value) is kind


def _within(low: float, high: float, *kinds: type) -> Shape:
    return lambda value: type(value) in kinds and low <= value <= high


def _or_null(shape: Shape) -> Shape:
    return lambda value: value is None or shape(value)


def _optional(shape: Shape) -> Shape:
    return lambda value: value is _ABSENT or shape(value)


def _list_of(shape: Shape) -> Shape:
    return lambda value: type(value) is list and all(map(shape, value))


def _values_of(shape: Shape) -> Shape:
    return lambda value: type(value) is dict and all(map(shape, value.values()))


def _row(*shapes: Shape) -> Shape:
    return lambda value: (
        type(value) is list and len(value) == len(shapes) and all(fits(it) for fits, it in zip(shapes, value))
    )


def _fields(**shapes: Shape) -> Shape:
    def fits(value: Any) -> bool:
        if type(value) is not dict:
            return False
        for name, shape in shapes.items():  # noqa: SIM110 (twice as fast, for every event of a long run)
            if not shape(value.get(name, _ABSENT)):
                return False
        return True

    return fits


def _is_heap_folder(value: Any) -> bool:
    """A post-mortem deletes it, so it must be named as only ours are."""
    return type(value) is str and bool(re.fullmatch(r"/[^\0]*/\d+-[0-9a-f]{12}", value))


_TEXT, _FLAG = _is(str), _is(bool)
_SMALL = _within(0, 2**31 - 1, int)  # a pid, a key or a line's number
_AMOUNT = _within(0, 2**80, int)
_STATUS = _within(-(2**31), 2**32, int)
_SECONDS = _within(-1e9, 1e9, int, float)
_CLOCK = _within(0, 1e11, int, float)
_OFFSET = _within(-1e11, 1e11, int, float)
_ANY_TEXT = _optional(_or_null(_TEXT))

_READINGS = _optional(_values_of(_or_null(_within(-(2**80), 2**80, int))))
_OF_A_DEVICE = _fields(id=_SMALL)
_WITH_TEXT = _fields(text=_TEXT)
_THREAD = _fields(name=_or_null(_TEXT), frames=_list_of(_row(_TEXT, _or_null(_STATUS), _TEXT)))
_PORTION = _fields(
    uuid=_TEXT, **dict.fromkeys(("memory_total", "memory", "compute"), _optional(_or_null(_AMOUNT)))
)
_ANY_EVENT = _fields(time=_SECONDS, event=_TEXT)
_EVENTS = {
    "start": _fields(
        pid=_SMALL,
        name=_or_null(_TEXT),
        start_ticks=_or_null(_AMOUNT),
        supervisor=_SMALL,
        supervisor_start_ticks=_or_null(_AMOUNT),
        helpers=_list_of(_SMALL),
        heap_folder=_optional(_or_null(_is_heap_folder)),
        cgroup=_READINGS,
        shm=_READINGS,
    ),
    "start_failed": _fields(reason=_TEXT),
    "exit": _fields(status=_or_null(_STATUS), max_rss=_optional(_AMOUNT), cgroup=_READINGS, shm=_READINGS),
    "container_exit": _fields(
        status=_STATUS, oom_killed=_FLAG, by=_TEXT, memory_limit=_optional(_or_null(_AMOUNT))
    ),
    "signal": _fields(
        number=_SMALL, from_terminal=_FLAG, sender_pid=_or_null(_SMALL), sender_name=_or_null(_TEXT)
    ),
    "stop": _fields(grace=_within(0, float("inf"), int, float)),
    "process": _fields(
        id=_SMALL, pid=_SMALL, parent=_or_null(_SMALL), name=_TEXT, started=_SECONDS, start_ticks=_AMOUNT
    ),
    "process_named": _fields(id=_SMALL, name=_TEXT, role=_or_null(_TEXT), script=_or_null(_TEXT)),
    "process_ended": _fields(id=_SMALL, last_seen=_or_null(_SECONDS), status=_or_null(_STATUS)),
    "kernel_oom_kill": _fields(
        pid=_SMALL,
        name=_TEXT,
        is_job=_FLAG,
        resident=_AMOUNT,
        scope=_TEXT,
        limit=_or_null(_AMOUNT),
        with_group=_FLAG,
    ),
    "kernel_crash": _fields(pid=_SMALL, **{"in": _or_null(_TEXT)}),
    "stacks": _fields(id=_SMALL, threads=_list_of(_THREAD)),
    "disk": _fields(id=_SMALL, mount=_TEXT),
    "disk_written": _OF_A_DEVICE,
    "gpu": _fields(id=_SMALL, uuid=_or_null(_TEXT), name=_or_null(_TEXT)),
    "gpu_lost": _OF_A_DEVICE,
    "xid": _fields(id=_SMALL, xid=_AMOUNT),
    "gpu_wait": _fields(text=_TEXT, supervisor=_SMALL, supervisor_start_ticks=_or_null(_AMOUNT)),
    "gpu_share": _fields(text=_TEXT, gpus=_list_of(_PORTION), mps_pipe=_ANY_TEXT),
    "gpu_share_exceeded": _fields(uuid=_TEXT, used=_AMOUNT, share=_AMOUNT, grace=_SECONDS),
    "warning": _fields(topic=_TEXT, text=_TEXT),
    "blind": _fields(subject=_TEXT, reason=_TEXT),
    "heap_note": _fields(topic=_TEXT, pid=_SMALL, text=_TEXT),
    "evicted": _fields(reason=_TEXT, by=_TEXT, detail=_ANY_TEXT, advice=_ANY_TEXT),
    "placed": _fields(rank=_SMALL, pod=_or_null(_TEXT), node=_or_null(_TEXT)),
    "pending": _WITH_TEXT,
    "stopped_by_agent": _WITH_TEXT,
    "torn_down": _fields(rank=_SMALL),
    "clock": _fields(offset=_OFFSET),
}


def is_event(value: Any) -> bool:
    return _ANY_EVENT(value) and (value["event"] not in _EVENTS or _EVENTS[value["event"]](value))


is_heap_frame = _fields(
    frame=_SMALL, file=_TEXT, line=_or_null(_STATUS), function=_TEXT, source=_or_null(_TEXT), own=_FLAG
)
is_heap_site = _fields(site=_SMALL, pid=_SMALL, stack=_list_of(_SMALL), library=_or_null(_TEXT), arena=_FLAG)
is_sample_header = _values_of(_list_of(_TEXT))

has_format = _fields(format=_SMALL)
is_manifest = _fields(id=_TEXT, name=_TEXT, created_at=_CLOCK)
has_uptime = _fields(boot_id=_TEXT, uptime=_OFFSET)
is_mirror = _fields(target=_TEXT, is_running=_FLAG)
is_placement = _fields(target=_TEXT, state=_is(dict), is_complete=_FLAG, node=_ANY_TEXT)
is_about = _fields(
    place=_fields(node=_TEXT, boot_id=_or_null(_TEXT), pid_namespace=_or_null(_AMOUNT)),
    **dict.fromkeys(("started_at", "uptime_origin", "monotonic_origin"), _CLOCK),
    **dict.fromkeys(("watching", "record", "detailed"), _FLAG),
    command=_list_of(_TEXT),
    interval=_within(0.001, 1e9, int, float),
    cpus_available=_or_null(_SMALL),
    limits_set=_fields(memory=_or_null(_AMOUNT)),
    slurm_seconds_left=_or_null(_within(-1e30, 1e30, int, float)),
)
