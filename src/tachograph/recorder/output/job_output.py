"""The job's stdout and stderr, from before its start until its last byte has been passed on."""

from __future__ import annotations

import os
import signal

from tachograph.recorder.journal import Journal
from tachograph.recorder.output.channel import Channel, open_channels
from tachograph.recorder.output.relay import Relay
from tachograph.recorder.supervisor.standby import Standby


class JobOutput:
    """A stream that has no channel goes straight to where ours does, and is not kept."""

    def __init__(self, journal: Journal) -> None:
        self.channels: list[Channel] = []
        self._journal = journal
        self._relays: list[Relay] = []

    def open(self, closed_streams: list[int], keep_apart: bool) -> None:
        self.channels = open_channels([each for each in (1, 2) if each not in closed_streams], keep_apart)

    def start_relays(self, standby: Standby) -> None:
        for channel in self.channels:
            self._relays.append(Relay(channel, self._journal, standby.release))

    def close_unrelayed(self) -> None:
        while len(self.channels) > len(self._relays):
            channel = self.channels.pop()
            os.close(channel.job_end)
            channel.close()

    def job_ends(self) -> dict[int, int]:
        return {stream: channel.job_end for channel in self.channels for stream in channel.streams}

    def close_job_ends(self) -> None:
        for channel in self.channels:
            os.close(channel.job_end)

    def copy_terminal_size(self) -> None:
        for channel in self.channels:
            if channel.is_open and channel.terminal and channel.terminal.copy_size():
                os.killpg(0, signal.SIGWINCH)  # the job may have asked before we had the new size

    def catch_up(self) -> None:
        for relay in self._relays:
            relay.catch_up()
            relay.caught_up.wait(1)

    def end(self) -> bool:
        """Whether nothing is left to relay, now or from a process that the job left behind."""
        for relay in self._relays:
            relay.catch_up(then_end=True)
        for relay in self._relays:
            # The job would have waited for a slow reader too, and a signal would have ended that.
            while not relay.caught_up.wait(0.1):
                if signal.sigtimedwait([signal.SIGINT, signal.SIGTERM, signal.SIGHUP], 0):
                    return False
        return not any(channel.is_open for channel in self.channels)
