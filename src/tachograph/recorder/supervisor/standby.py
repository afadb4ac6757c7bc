"""An idle twin of the supervisor in the job's process group. It has two uses.

A signal does not say whether it was sent to one process or to its group. If the standby got it too,
then so did the job, and the supervisor must not pass it on.

It also holds the job's output open. When the supervisor is gone, the standby relays what is left, so
that neither the job nor a process that outlives it meets a broken pipe.
"""

from __future__ import annotations

import os
import select
import signal
import struct
from contextlib import suppress

from tachograph.recorder.output.channel import Channel
from tachograph.recorder.spawn import fork_helper
from tachograph.system import linux

_REQUEST = struct.Struct("Bii")
_DID_YOU_GET, _CLOSE = range(2)
# Slurm and systemd signal a cgroup's processes one after another.
_SAME_BROADCAST_SECONDS = 0.03
_ANSWER_TIMEOUT_SECONDS = 3


class Standby:
    """Starts the standby process, and is the supervisor's handle on it."""

    def __init__(self, channels: list[Channel]) -> None:
        requests, self._requests = os.pipe()
        self._answers, answers = os.pipe()
        self._unanswered = 0
        self.pid = fork_helper(lambda: _stand_by(requests, answers, channels))
        os.close(requests)
        os.close(answers)
        os.set_blocking(self._requests, False)

    def also_got(self, number: int, sender: int) -> bool:
        """Whether the standby got the same signal from the same sender.

        False if it is dead or frozen, since a signal twice is better than never.
        """
        with suppress(OSError):
            os.write(self._requests, _REQUEST.pack(_DID_YOU_GET, number, sender))
            self._unanswered += 1
            while select.select([self._answers], [], [], _ANSWER_TIMEOUT_SECONDS)[0]:
                answer = os.read(self._answers, 1)
                self._unanswered -= 1
                if not answer or not self._unanswered:
                    return answer == b"y"
        return False

    def release(self, channel: Channel) -> None:
        """Has the standby close its copy of a channel."""
        with suppress(OSError):
            os.write(self._requests, _REQUEST.pack(_CLOSE, channel.source, 0))

    def end(self) -> None:
        if self.pid:
            os.kill(self.pid, signal.SIGKILL)
            os.waitpid(self.pid, 0)


def _stand_by(requests: int, answers: int, channels: list[Channel]) -> None:
    # Without "tacho" in it, or `pkill tacho` would look like a signal to the whole group.
    linux.set_title("job-standby")
    by_source = {channel.source: channel for channel in channels}
    linux.close_all_except(requests, answers, *by_source, *(channel.streams[0] for channel in channels))
    while request := os.read(requests, _REQUEST.size):
        kind, subject, sender = _REQUEST.unpack(request)
        if kind == _CLOSE:
            by_source.pop(subject).close()
        else:
            got = signal.sigtimedwait([subject], _SAME_BROADCAST_SECONDS)
            with suppress(OSError):
                os.write(answers, b"y" if got and got.si_pid == sender else b"n")
    while by_source:
        for source in select.select(list(by_source), [], [])[0]:
            data = by_source[source].receive()
            if data == b"" or not by_source[source].deliver(data or b"", lambda error: None):
                by_source.pop(source).close()
