"""Checks on a record's JSON, which has no checksum. Fields that are not listed may be anything."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from typing import Annotated, Any, Optional, Union, get_args, get_origin

Check = Callable[[Any], bool]

_ABSENT = object()


def parse(content: bytes, check: Check = lambda value: True) -> Any:
    """The JSON value, or None unless it is JSON that passes the check."""
    try:
        value = json.loads(content)
    except (ValueError, RecursionError):
        return None
    return value if check(value) else None


def parse_line(line: bytes, check: Check = lambda value: True) -> Any:
    """The same for a line. A copy has zeros where a stretch never arrived, and the next line follows them."""
    return parse(line.rpartition(b"\0")[2], check)


def check_for(annotation: Any) -> Check:
    """The check that a type stands for. An `Annotated` type brings its own."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        own: Check = arguments[1]
        return own
    if origin is Union:
        return _or_null(check_for(arguments[0]))
    if origin is list:
        return _list_of(check_for(arguments[0]))
    if origin is dict:
        return _values_of(check_for(arguments[1]))
    return _is(annotation)


def within(low: float, high: float, *kinds: type) -> Check:
    return lambda value: type(value) in kinds and low <= value <= high


def _is(kind: type) -> Check:
    return lambda value: type(value) is kind


def _or_null(check: Check) -> Check:
    return lambda value: value is None or check(value)


def _optional(check: Check) -> Check:
    return lambda value: value is _ABSENT or value is None or check(value)


def _list_of(check: Check) -> Check:
    return lambda value: type(value) is list and all(map(check, value))


def _values_of(check: Check) -> Check:
    return lambda value: type(value) is dict and all(map(check, value.values()))


def _row(*checks: Check) -> Check:
    return lambda value: (
        type(value) is list and len(value) == len(checks) and all(fits(it) for fits, it in zip(checks, value))
    )


def _fields(**checks: Check) -> Check:
    return lambda value: (
        type(value) is dict and all(fits(value.get(name, _ABSENT)) for name, fits in checks.items())
    )


_TEXT, _FLAG = _is(str), _is(bool)
_ID = within(0, 2**31 - 1, int)
_AMOUNT = within(0, 2**80, int)
_STATUS = within(-(2**31), 2**32, int)
_CLOCK = within(0, 1e11, int, float)
_OFFSET = within(-1e11, 1e11, int, float)

Id = Annotated[int, _ID]  # a pid, a key, a rank or a signal's number
Amount = Annotated[int, _AMOUNT]
Status = Annotated[int, _STATUS]
Seconds = Annotated[float, within(-1e9, 1e9, int, float)]
Offset = Annotated[float, _OFFSET]  # between two clocks, in seconds
Readings = dict[str, Optional[Annotated[int, within(-(2**80), 2**80, int)]]]


def is_heap_folder(value: Any) -> bool:
    """Whether a folder is named as only ours are. A post-mortem deletes it."""
    return type(value) is str and bool(re.fullmatch(r"/[^\0]*/\d+-[0-9a-f]{12}", value))


is_thread = _fields(name=_or_null(_TEXT), frames=_list_of(_row(_TEXT, _or_null(_STATUS), _TEXT)))
is_gpu_portion = _fields(
    uuid=_TEXT, **dict.fromkeys(("memory_total", "memory", "compute"), _optional(_AMOUNT))
)

is_heap_frame = _fields(
    frame=_ID, file=_TEXT, line=_or_null(_STATUS), function=_TEXT, source=_or_null(_TEXT), own=_FLAG
)
is_heap_site = _fields(site=_ID, pid=_ID, stack=_list_of(_ID), library=_or_null(_TEXT), arena=_FLAG)
is_call_site = _fields(site=_ID, process=_ID, operation=_TEXT, stack=_list_of(_ID))
is_gpu_site = _fields(site=_ID, pool=_ID, stack=_list_of(_ID))
is_stack_thread = _row(_ID, _ID, _or_null(_TEXT), _FLAG)
is_stack_frame = _row(_TEXT, _or_null(_STATUS), _TEXT, _or_null(_TEXT), _FLAG)
is_stack = _list_of(_AMOUNT)
is_stack_wait = _row(_TEXT, _or_null(_TEXT), _list_of(_ID), _or_null(_FLAG))
is_sample_header = _values_of(_list_of(_TEXT))

has_format = _fields(format=_ID)
is_manifest = _fields(id=_TEXT, name=_TEXT, created_at=_CLOCK)
has_uptime = _fields(boot_id=_TEXT, uptime=_OFFSET)
is_attempt = _fields(
    number=_ID,
    earlier=_list_of(_fields(run=_TEXT, attempt=_ID, cause=_TEXT, summary=_TEXT)),
    next=_or_null(lambda value: type(value) is str and bool(re.fullmatch(r"\w[^/\0]*", value))),
    decision=_or_null(_TEXT),
)
is_provenance = _fields(
    **dict.fromkeys(("workdir", "user", "commit", "python", "driver"), _optional(_TEXT)),
    **dict.fromkeys(("packages", "env", "scheduler"), _optional(_values_of(_TEXT))),
    dirty=_optional(_FLAG),
    machine=_optional(_values_of(_or_null(_TEXT))),
)
is_mirror = _fields(target=_TEXT, is_running=_FLAG)
is_placement = _fields(target=_TEXT, state=_is(dict), is_complete=_FLAG, node=_optional(_TEXT))
_is_slurm_place = _fields(
    job=_ID,
    restarts=_ID,
    log=_optional(_TEXT),
    **dict.fromkeys(("array_job", "array_task", "step", "task", "tasks"), _optional(_ID)),
)
is_metadata = _fields(
    place=_fields(node=_TEXT, boot_id=_or_null(_TEXT), pid_namespace=_or_null(_AMOUNT)),
    **dict.fromkeys(("started_at", "uptime_origin", "monotonic_origin"), _CLOCK),
    **dict.fromkeys(("watching", "record", "detailed"), _FLAG),
    command=_list_of(_TEXT),
    interval=within(0.001, 1e9, int, float),
    cpus_available=_or_null(_ID),
    limits_set=_fields(memory=_or_null(_AMOUNT)),
    slurm_seconds_left=_or_null(within(-1e30, 1e30, int, float)),
    slurm=_optional(_is_slurm_place),
    tags=_optional(_list_of(_TEXT)),
)
