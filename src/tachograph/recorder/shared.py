"""What the supervisor and its helpers have in common."""

from __future__ import annotations

import errno
import mmap

from tachograph.common.log import warn
from tachograph.record import machine

STORE_TIMEOUT_SECONDS = 10  # for a last write

_OUTPUT_BYTES, _STORE_FAILED = range(2)
_LATEST_OUTPUT_BYTES = 4096


class SharedState:
    """The clock and counters that the supervisor and its helpers share. Make it before they fork."""

    def __init__(self) -> None:
        self.origin = machine.uptime()
        self._numbers = memoryview(mmap.mmap(-1, 16)).cast("Q")
        self._latest_output = mmap.mmap(-1, _LATEST_OUTPUT_BYTES)

    def now(self) -> float:
        """Seconds since the recorder began."""
        return machine.uptime() - self.origin

    @property
    def output_bytes(self) -> int:
        return self._numbers[_OUTPUT_BYTES]

    def count_output(self, size: int) -> None:
        self._numbers[_OUTPUT_BYTES] += size

    def add_output(self, data: bytes) -> None:
        """Counts it, and keeps its end in a ring, in which the sampler looks for steps."""
        end, ring = self.output_bytes + len(data), self._latest_output
        kept = data[-len(ring) :]
        start = (end - len(kept)) % len(ring)
        head, tail = kept[: len(ring) - start], kept[len(ring) - start :]
        ring[start : start + len(head)], ring[: len(tail)] = head, tail
        self.count_output(len(data))

    def output_since(self, offset: int) -> tuple[int, bytes]:
        """The output from that offset on, or as much of its end as is kept; and where that starts."""
        end, ring = self.output_bytes, self._latest_output[:]
        # Half of the ring is left to whatever is being written meanwhile.
        start = min(end, max(offset, self.output_bytes - len(ring) // 2))
        return start, (ring + ring)[start % len(ring) :][: end - start]

    def warn_of_store(self, error: OSError) -> None:
        if error.errno == errno.EFBIG:
            remedy = "Raise `ulimit -f`."
        elif error.errno == errno.EMFILE:
            remedy = "Raise `ulimit -n`."
        elif error.errno in (errno.ENOSPC, errno.EDQUOT):
            remedy = "Free space with `tacho rm --older-than 7d`, or set TACHO_HOME to another folder."
        else:
            remedy = "Set TACHO_HOME to another folder."
        self.warn_of_record(f"cannot write the record ({error}); the job goes on. {remedy}")

    def warn_of_record(self, text: str) -> None:
        """Warns that the job is not being recorded, once for all our processes."""
        if not self._numbers[_STORE_FAILED]:
            self._numbers[_STORE_FAILED] = 1
            warn(text)
