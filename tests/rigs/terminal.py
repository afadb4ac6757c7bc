"""An interactive bash on a real pseudo-terminal."""

import fcntl
import os
import pty
import re
import struct
import termios
import time

from tachograph.system import linux

PROMPT = "ready> "


class Shell:
    def __init__(self, env, folder):
        self.pid, self.fd = pty.fork()
        if self.pid == 0:
            os.chdir(folder)
            os.execvpe(
                "bash", ["bash", "--norc", "-i"], env | {"PS1": PROMPT, "TERM": "xterm", "HISTFILE": ""}
            )
        self._unread = b""
        self.resize(24, 200)
        self.expect(PROMPT)

    def type(self, keys):
        os.write(self.fd, keys.encode())

    def resize(self, rows, columns):
        fcntl.ioctl(self.fd, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def expect(self, pattern):
        """All that was printed up to the end of the match."""
        deadline = time.monotonic() + 30
        while not (found := re.search(pattern.encode(), self._unread)):
            assert linux.readable([self.fd], max(0, deadline - time.monotonic())), self._unread
            self._unread += os.read(self.fd, 65536)
        seen, self._unread = self._unread[: found.end()], self._unread[found.end() :]
        return seen.decode()

    def status(self):
        self.expect(PROMPT)
        self.type("echo status=$?\n")
        status = int(self.expect(r"status=\d+\r").rpartition("=")[2])
        self.expect(PROMPT)
        return status

    def close(self):
        os.close(self.fd)
        os.waitpid(self.pid, 0)
