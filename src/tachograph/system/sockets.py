"""How many bytes processes' TCP connections have carried. /proc/PID/io leaves out `send` and `recv`."""

from __future__ import annotations

import os
import socket
import struct
from collections.abc import Iterable, Iterator
from contextlib import suppress

# From linux/netlink.h, sock_diag.h, inet_diag.h and tcp.h.
_NETLINK_SOCK_DIAG, _BY_FAMILY, _DUMP_REQUEST, _INFO, _ALL_STATES = 4, 20, 0x301, 2, 0xFFF
_HEADER, _REQUEST = struct.Struct("IHHII"), struct.Struct("BBBxI48x")
_MESSAGE, _ATTRIBUTE, _BYTE_COUNTS = struct.Struct("68xI"), struct.Struct("HH"), struct.Struct("120xQQ")
_READ_BYTES, _TIMEOUT_SECONDS = 1 << 16, 1


def tcp_bytes(pids: Iterable[int]) -> dict[int, int]:
    """By each socket's inode, what it has sent and received. Raises OSError if the kernel does not tell."""
    links = set()
    for pid in pids:
        with suppress(OSError), os.scandir(f"/proc/{pid}/fd") as descriptors:
            for descriptor in descriptors:
                with suppress(OSError):
                    links.add(os.readlink(descriptor.path))
    if not any(link.startswith("socket:") for link in links):
        return {}
    counts = (it for family in (socket.AF_INET, socket.AF_INET6) for it in _every_socket(family))
    return {inode: size for inode, size in counts if f"socket:[{inode}]" in links}


def _every_socket(family: int) -> Iterator[tuple[int, int]]:
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG) as kernel:
        kernel.settimeout(_TIMEOUT_SECONDS)
        request = _REQUEST.pack(family, socket.IPPROTO_TCP, 1 << _INFO - 1, _ALL_STATES)
        kernel.send(_HEADER.pack(_HEADER.size + len(request), _BY_FAMILY, _DUMP_REQUEST, 0, 0) + request)
        while data := memoryview(kernel.recv(_READ_BYTES)):
            while data:
                length, kind, *_ = _HEADER.unpack_from(data)
                if kind != _BY_FAMILY:  # the end, or an error
                    if family == socket.AF_INET and any(data[_HEADER.size : _HEADER.size + 4]):
                        raise OSError("the kernel does not list TCP sockets")
                    return
                yield from _counts_in(data[_HEADER.size : length])
                data = data[_aligned(length) :]


def _counts_in(message: memoryview) -> Iterator[tuple[int, int]]:
    [inode], rest = _MESSAGE.unpack_from(message), message[_MESSAGE.size :]
    while len(rest) >= _ATTRIBUTE.size:
        length, kind = _ATTRIBUTE.unpack_from(rest)
        if kind == _INFO and length >= _ATTRIBUTE.size + _BYTE_COUNTS.size:
            yield inode, sum(_BYTE_COUNTS.unpack_from(rest, _ATTRIBUTE.size))
        rest = rest[_aligned(max(length, _ATTRIBUTE.size)) :]


def _aligned(length: int) -> int:
    return (length + 3) & ~3
