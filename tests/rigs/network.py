"""A network with only loopback, for servers and for clients that would call out."""

import ctypes
import os
import subprocess
from contextlib import contextmanager

from tests.helpers import needs

_NEW_NETWORK = 0x40000000
_libc = ctypes.CDLL(None, use_errno=True)


def _check(result):
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


@contextmanager
def _coming_back():
    with open("/proc/thread-self/ns/net") as outside:
        try:
            yield
        finally:
            _check(_libc.setns(outside.fileno(), _NEW_NETWORK))


class Network:
    """Lasts while this object, or any process in it, does."""

    def __init__(self, path=None):
        """A new one, or the one that has this `path` in another process."""
        needs.root()
        with _coming_back():
            if path is None:
                _check(_libc.unshare(_NEW_NETWORK))
                subprocess.run([needs.program("ip"), "link", "set", "lo", "up"], check=True)
            self._handle = open(path or "/proc/thread-self/ns/net")  # noqa: SIM115
        self.path = f"/proc/{os.getpid()}/fd/{self._handle.fileno()}"

    @contextmanager
    def entered(self):
        """Moves this thread in. Sockets, threads and processes that it starts meanwhile stay there."""
        with _coming_back():
            _check(_libc.setns(self._handle.fileno(), _NEW_NETWORK))
            yield self


def loopback_only():
    """`with loopback_only():` in a new network."""
    return Network().entered()
