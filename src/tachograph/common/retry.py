"""Exponential back-off."""

from __future__ import annotations

from collections.abc import Iterator


def backoff(
    first_seconds: float, max_seconds: float, factor: float = 2, jitter: bool = False
) -> Iterator[float]:
    """Yields pauses without end, each `factor` times the last until they reach `max_seconds`.

    `jitter` shortens each at random, by up to a half, so that callers who failed together return apart.
    """
    pause = min(first_seconds, max_seconds)
    while True:
        yield _jittered(pause) if jitter else pause
        pause = min(factor * pause, max_seconds)


def _jittered(seconds: float) -> float:
    import random  # not at the top, since the job's side uses no jitter and must start soon

    return random.uniform(seconds / 2, seconds)
