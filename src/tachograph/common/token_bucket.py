"""Rate limiting."""


class TokenBucket:
    """Keeps a cost to a rate in the long run, while allowing a burst."""

    def __init__(self, per_second: float, burst: float) -> None:
        self._per_second = per_second
        self._burst = self._left = burst
        self._time = 0.0

    def left(self, now: float) -> float:
        """What may still be spent, which is negative after an overdraft."""
        self._left = min(self._burst, self._left + self._per_second * max(0, now - self._time))
        self._time = now
        return self._left

    def spend(self, cost: float) -> None:
        """Takes the cost out. It may overdraw, since a cost is known only afterwards."""
        self._left -= cost
