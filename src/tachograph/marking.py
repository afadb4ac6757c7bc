"""`tachograph.mark`. It runs inside the job, so it imports nothing that Python has not already loaded."""

from __future__ import annotations

import _thread
import os
import time

VARIABLE = "TACHO_MARKS"
MAX_CHARACTERS = 200
MAX_BYTES = 1024**2

_BURST_MARKS, _MARKS_PER_SECOND = 100, 10  # for each process
_UNTHROTTLED_BYTES = 128 * 1024  # for all of them together
_THROTTLE_EXPONENT = 3  # a nearly full file then takes a mark every 8 minutes
_WRITE_TIMEOUT_SECONDS = 0.1

_allowed_at = 0.0
_stuck: tuple[int, _thread.LockType] | None = None


def mark(text: object) -> None:
    """Put `text` on the timeline of the run that this process is part of. Outside `tacho` it does nothing.

    It never raises. Marks that come faster than the limits in docs/python.md are dropped.
    """
    global _allowed_at, _stuck
    now = time.monotonic()
    if now < _allowed_at:
        return
    _allowed_at = max(_allowed_at, now - (_BURST_MARKS - 1) / _MARKS_PER_SECOND) + 1 / _MARKS_PER_SECOND
    path = os.environ.get(VARIABLE)
    if not path or (_stuck and _stuck[0] == os.getpid() and _stuck[1].locked()):
        return
    try:
        words = " ".join(str(text)[:MAX_CHARACTERS].split())
        # It starts with a newline, so that a line which a full disk cut short cannot swallow it.
        line = f"\n{time.clock_gettime(time.CLOCK_BOOTTIME):.3f} {words}\n".encode(errors="replace")
        # A store that has stopped answering then holds up a thread, and not the job.
        writing = _thread.allocate_lock()
        writing.acquire()
        _thread.start_new_thread(_append, (path, line, writing))
    except Exception:
        return
    # Outside the `try`, which would swallow what the job's own signal handlers raise meanwhile.
    _stuck = None if writing.acquire(timeout=_WRITE_TIMEOUT_SECONDS) else (os.getpid(), writing)


def _append(path: str, line: bytes, writing: _thread.LockType) -> None:
    try:
        fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NONBLOCK | os.O_NOFOLLOW, 0o644)
        try:
            file = os.fstat(fd)
            # The fuller the file, the further apart the marks, so that a long run keeps some to its end.
            fullness = file.st_size / _UNTHROTTLED_BYTES
            is_due = fullness < 1 or time.time() - file.st_mtime >= fullness**_THROTTLE_EXPONENT
            if is_due and file.st_size + len(line) <= MAX_BYTES:
                os.write(fd, line)
        finally:
            os.close(fd)
    except Exception:
        pass
    finally:
        writing.release()
