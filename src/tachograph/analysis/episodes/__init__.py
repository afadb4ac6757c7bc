"""Detectors, which turn a node's samples into episodes: stretches of time with numbers."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Episode:
    """A stretch of one node's time, in seconds since its recorder started."""

    start: float
    end: float

    @property
    def seconds(self) -> float:
        return self.end - self.start


@dataclass(frozen=True)
class Recurring(Episode):
    """The longest of several episodes of one kind, which stands for them all."""

    episodes: tuple[Episode, ...]  # in order of time, with this one

    @property
    def total_seconds(self) -> float:
        return sum(episode.seconds for episode in self.episodes)
