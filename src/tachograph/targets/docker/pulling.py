"""Gets an image, and tells how that is going."""

from __future__ import annotations

import os
import time
from contextlib import suppress

from tachograph.common.errors import TachoError
from tachograph.common.log import warn
from tachograph.common.units import counted, format_duration, format_size
from tachograph.targets.docker import user_config
from tachograph.targets.docker.engine import DockerApiError, Engine, Json

_REDRAW_SECONDS, _NEW_LINE_SECONDS = 0.2, 10


def find_or_pull(engine: Engine, name: str) -> Json:
    try:
        found = engine.image(name) or _pull(engine, name)
    except DockerApiError as error:
        raise TachoError(
            f"cannot get the image {name!r} ({error}): check its name, and `docker login` if it is private"
        ) from None
    if found is None:
        raise TachoError(f"the image {name} was removed as soon as it was pulled: try again")
    return found


def _pull(engine: Engine, name: str) -> Json | None:
    warn(f"pulling {name}")
    progress, began, due = _Progress(), time.monotonic(), 0.0
    is_terminal = os.isatty(2)
    try:
        for news in user_config.pull(engine.address, name):
            if progress.take(news) and time.monotonic() >= due:
                due = time.monotonic() + (_REDRAW_SECONDS if is_terminal else _NEW_LINE_SECONDS)
                (_redraw if is_terminal else warn)(progress.text)
    finally:
        if is_terminal:
            _redraw("")
    warn(f"pulled {name} in {format_duration(time.monotonic() - began)}")
    return engine.image(name)


def _redraw(text: str) -> None:
    line = f"tacho: {text}" if text else ""
    with suppress(OSError):
        os.write(2, f"\r\x1b[K{line}".encode())


class _Progress:
    """How far a pull has come. It has no total size, as Docker tells a layer's only when its turn comes."""

    def __init__(self) -> None:
        self._is_ready: dict[str, bool] = {}
        self._received: dict[str, int] = {}
        self._sizes: dict[str, int] = {}

    def take(self, news: Json) -> bool:
        """Takes one of Docker's messages, and returns whether anything has moved."""
        layer, status, detail = news.get("id", ""), news.get("status"), news.get("progressDetail") or {}
        if status in ("Pulling fs layer", "Already exists", "Pull complete"):
            self._is_ready[layer] = status != "Pulling fs layer"
        elif status == "Downloading":
            self._received[layer], self._sizes[layer] = detail.get("current", 0), detail.get("total", 0)
        elif status == "Download complete":
            self._received[layer] = self._sizes.get(layer, 0)
        return status in ("Downloading", "Download complete", "Pull complete")

    @property
    def text(self) -> str:
        received = sum(self._received.values())
        layers = f"{sum(self._is_ready.values())} of {counted(len(self._is_ready), 'layer')} ready"
        return layers + (f", {format_size(received)} received" if received else "")
