"""A terminal for the job's output.

The job keeps the user's terminal as its input and as its controlling terminal, so keys, Ctrl-C and job
control never pass through us. Only its output goes to a pseudo-terminal, which stands in for the real one.
"""

from __future__ import annotations

import fcntl
import os
import select
import termios
from contextlib import suppress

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
            if select.select([self._real], [], [], 0)[0] and self._is_foreground() and self._has_reader():
                # A descriptor of our own, because O_NONBLOCK would be shared with the shell's.
                keyboard = os.open("/dev/tty", os.O_RDONLY | os.O_NONBLOCK)
                try:
                    os.write(self.master, os.read(keyboard, _KEY_READ_BYTES))
                finally:
                    os.close(keyboard)

    def _is_foreground(self) -> bool:
        return os.tcgetpgrp(self._real) == os.getpgrp()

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
