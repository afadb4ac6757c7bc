"""A terminal for the job's output.

The job keeps the user's terminal as its input and as its controlling terminal, so keys, Ctrl-C and job
control never pass through us. Only its output goes to a pseudo-terminal, which stands in for the real one.
"""

from __future__ import annotations

import fcntl
import os
import termios
from contextlib import suppress

from tachograph.system import linux, procfs

_OUTPUT_FLAGS = 1  # an index into the list of modes
_KEY_READ_BYTES = 256


class OutputTerminal:
    """A pseudo-terminal that keeps its size and modes in step with the real terminal."""

    def __init__(self, real: int) -> None:
        self._real = real
        self.master, self.slave = os.openpty()
        self._name = os.ttyname(self.slave)
        modes = termios.tcgetattr(real)
        modes[_OUTPUT_FLAGS] &= ~termios.OPOST  # the real terminal will do that, once
        termios.tcsetattr(self.slave, termios.TCSANOW, modes)
        self._first_modes = self._modes = termios.tcgetattr(self.slave)
        self._real_modes_before = termios.tcgetattr(real)
        self.copy_size()
        # Learnt now, since the process that relays has no controlling terminal.
        self._supervisor, self._callers_group = os.getpid(), os.getpgrp()
        self.keyboard: int | None = None
        with suppress(OSError):
            os.tcgetpgrp(real)  # fails unless it is the controlling terminal
            # A descriptor of our own, because O_NONBLOCK would be shared with the shell's.
            self.keyboard = os.open("/dev/tty", os.O_RDONLY | os.O_NONBLOCK)

    @property
    def is_reconfigured(self) -> bool:
        return self._modes != self._first_modes

    def copy_size(self) -> bool:
        """Takes the real terminal's size, and returns whether it had changed."""
        with suppress(OSError):
            size, known = (fcntl.ioctl(fd, termios.TIOCGWINSZ, bytes(8)) for fd in (self._real, self.master))
            fcntl.ioctl(self.master, termios.TIOCSWINSZ, size)
            return size != known
        return False

    def copy_modes(self) -> None:
        """Pass on the modes that a program, such as one using curses, sets through its output."""
        with suppress(OSError, termios.error):
            modes = termios.tcgetattr(self.master)
            if modes != self._modes and self._is_foreground():
                real = termios.tcgetattr(self._real)
                if not self.is_reconfigured:
                    self._real_modes_before = real
                self._modes = modes
                wanted = [modes[0], modes[_OUTPUT_FLAGS] | real[_OUTPUT_FLAGS] & termios.OPOST, *modes[2:]]
                termios.tcsetattr(
                    self._real, termios.TCSADRAIN, wanted if self.is_reconfigured else self._real_modes_before
                )

    def pass_keys(self) -> None:
        """Feed a program that is waiting for keys on its output, as `less` does."""
        with suppress(OSError):
            is_typed = self.keyboard is not None and linux.readable([self.keyboard], 0)
            if self.keyboard is not None and is_typed and self._is_foreground() and self._has_reader():
                os.write(self.master, os.read(self.keyboard, _KEY_READ_BYTES))

    def _is_foreground(self) -> bool:
        """Whether the terminal is with the caller's group, or with one that the job leads."""
        if self.keyboard is None or not (group := procfs.foreground_group(self._supervisor)):
            return False
        leader = procfs.stat_of(group)
        return group == self._callers_group or bool(leader and leader.parent == self._supervisor)

    def _has_reader(self) -> bool:
        """Whether a process is blocked in a read. A read of no bytes would block only behind one."""
        slave = os.open(self._name, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
        try:
            os.read(slave, 0)
        except BlockingIOError:
            return True
        finally:
            os.close(slave)
        return False
