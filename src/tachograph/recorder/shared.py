"""What the supervisor and the sampler have in common."""

from __future__ import annotations

import errno
import mmap

from tachograph.common.log import warn
from tachograph.record import machine

_OUTPUT_BYTES, _STORE_FAILED = range(2)


class SharedState:
    """The clock and counters that the supervisor and the sampler share. Make it before the fork."""

    def __init__(self) -> None:
        self.origin = machine.uptime()
        self._numbers = memoryview(mmap.mmap(-1, 16)).cast("Q")

    def now(self) -> float:
        """Seconds since the recorder began."""
        return machine.uptime() - self.origin

    @property
    def output_bytes(self) -> int:
        return self._numbers[_OUTPUT_BYTES]

    def count_output(self, size: int) -> None:
        self._numbers[_OUTPUT_BYTES] += size

    def warn_of_store(self, error: OSError) -> None:
        """Warns that the record cannot be written, once for both processes."""
        if not self._numbers[_STORE_FAILED]:
            self._numbers[_STORE_FAILED] = 1
            is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
            remedy = "Free space with `tacho rm --older-than 7d`, or set" if is_full else "Set"
            warn(
                f"cannot write the record ({error}); the job goes on. {remedy} TACHO_HOME to another folder."
            )
