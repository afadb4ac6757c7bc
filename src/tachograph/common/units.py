"""Sizes and durations, as people type and read them."""

from __future__ import annotations

import re

from tachograph.common.errors import TachoError

KIB, MIB, GIB, TIB = (1024**power for power in (1, 2, 3, 4))
MINUTE, HOUR, DAY = 60, 3600, 86400

_NUMBER = r"(\d{1,15}(?:\.\d{0,15})?|\.\d{1,15})\s*"
_SIZE_UNITS = {"k": KIB, "m": MIB, "g": GIB, "t": TIB}
_DURATION_UNITS = {
    "ms": 0.001,
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), MINUTE),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), HOUR),
    **dict.fromkeys(("d", "day", "days"), DAY),
    **dict.fromkeys(("w", "week", "weeks"), 7 * DAY),
}


def parse_size(text: str) -> int:
    """Bytes. Every unit is a power of 1024, as in Docker and Slurm."""
    typed = text.strip().lower()
    if re.fullmatch(_NUMBER, typed):
        raise TachoError(f"the size {text!r} has no unit: write {typed}Mi or {typed}Gi")
    match = re.fullmatch(_NUMBER + r"([kmgt])i?b?", typed)
    size = int(float(match[1]) * _SIZE_UNITS[match[2]]) if match else 0
    if size <= 0:
        raise TachoError(f"{text!r} is not a size: write a positive number and a unit, such as 1.5Gi")
    return size


def parse_duration(text: str) -> float:
    """Seconds, from `90s` or `1h30m`."""
    typed = text.strip().lower()
    part = _NUMBER + r"([a-z]+)\s*"
    parts = re.findall(part, typed)
    if not re.fullmatch(f"(?:{part})+", typed) or any(unit not in _DURATION_UNITS for _, unit in parts):
        raise TachoError(f"{text!r} is not a duration: write a number and a unit, such as 500ms, 10s or 7d")
    return sum(float(number) * _DURATION_UNITS[unit] for number, unit in parts)


def format_size(size: float) -> str:
    for unit, name in ((TIB, "TiB"), (GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")):
        if size >= unit:
            value = size / unit
            return f"{value:.1f} {name}" if unit >= GIB and value < 100 else f"{value:.0f} {name}"
    return f"{size:.0f} B"


def size_flag(size: int) -> str:
    """A size as it is given to `--memory` or `--shm`."""
    return f"{size // GIB}Gi" if size % GIB == 0 else f"{-(-size // MIB)}Mi"


def format_duration(seconds: float) -> str:
    if seconds < 9.95:
        return f"{seconds:.1f} s"
    whole = round(seconds)
    if whole < 2 * MINUTE:
        return f"{whole} s"
    hours, minutes = divmod(round(whole / MINUTE), 60)
    if hours >= 48:
        return f"{hours // 24} d {hours % 24} h"
    return f"{hours} h {minutes} min" if hours else f"{minutes} min"


def format_stretch(start: float, end: float) -> tuple[str, str]:
    """Both ends, finely enough to tell how long it is."""
    if end - start >= max(10 * MINUTE, end / 20) or (end < 2 * MINUTE and end - start >= 2):
        return format_duration(start), format_duration(end)
    return _in_full(start, end - start < 2), _in_full(end, end - start < 2)


def _in_full(seconds: float, has_tenths: bool) -> str:
    minutes, rest = divmod(round(seconds, int(has_tenths)), MINUTE)
    hours, minutes = divmod(int(minutes), 60)
    return (
        f"{hours} h " * bool(hours)
        + f"{minutes} min " * bool(hours or minutes)
        + f"{rest:.{int(has_tenths)}f} s"
    )


def format_short_duration(seconds: float) -> str:
    """For what may take less than a second, such as a step."""
    if seconds >= 0.995:
        return format_duration(seconds)
    return f"{1000 * seconds:.0f} ms" if seconds >= 0.00995 else f"{1000 * seconds:.2g} ms"


def format_rate(bytes_per_second: float, observed_seconds: float) -> str:
    """A rate in the longest unit of time that was actually observed."""
    for span, name in ((HOUR, "an hour"), (MINUTE, "a minute")):
        if observed_seconds >= span:
            return f"{format_size(bytes_per_second * span)} {name}"
    return f"{format_size(bytes_per_second)} a second"


def counted(number: int, noun: str) -> str:
    ending = "" if number == 1 else "es" if noun.endswith("s") else "s"
    return f"{number} {noun}{ending}"
