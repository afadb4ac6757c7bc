"""Reads the collectives that native/collectives.c has counted in a rank's heap file."""

from __future__ import annotations

import os
import struct
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from tachograph.heap import layout
from tachograph.heap.file import HeapFile
from tachograph.heap.tables import Damaged
from tachograph.record.collectives import CallSite, Collective, RankCollectives
from tachograph.record.frames import Stack

_HEAD = struct.Struct(layout.CALLS)
_BODY = struct.Struct(f"<{layout.CALL_SITES}Q{layout.CALL_SITES}I{2 * layout.LATEST_CALLS}Q")
# By c10d::OpType, under the names that torch.distributed gives them.
_OPERATIONS = (
    "broadcast all_reduce all_reduce reduce all_gather all_gather all_gather gather scatter reduce_scatter "
    "all_to_all all_to_all send recv recv barrier reduce_scatter batch all_reduce reduce_scatter"
)


class Head(NamedTuple):
    """The start of `struct calls`."""

    rank: int  # -1 where it is not known
    world_size: int
    has_subgroups: int
    sites_used: int
    made: int
    begun: int


class RankFile:
    """One rank's collectives. The file stays open, so it can be read after its process has died."""

    def __init__(self, file: HeapFile, offset: int, describe: Callable[[Stack], Stack]) -> None:
        self._file, self._offset, self._describe = file, offset, describe
        self._sites = [CallSite(_name(it), ()) for it in range(layout.OPERATIONS)]

    @classmethod
    def open(cls, path: str, describe: Callable[[Stack], Stack]) -> RankFile | None:
        """None if its process has no collectives. `describe` adds to a stack what only this machine knows."""
        file = HeapFile(path)
        if offset := int.from_bytes(os.pread(file.fd, 4, layout.CALLS_AT), "little"):
            return cls(file, offset, describe)
        os.close(file.fd)
        return None

    def head(self) -> Head:
        return Head._make(_HEAD.unpack(self._read(0, _HEAD.size)))

    def collectives(self, since: int, origin: float) -> RankCollectives:
        """With the calls after the first `since`, as far as they are kept, and timed from that uptime."""
        head = self.head()
        body = _BODY.unpack(self._read(_HEAD.size, _BODY.size))
        after = self.head()
        offsets, latest = body[layout.CALL_SITES :], body[2 * layout.CALL_SITES :]
        for offset in offsets[len(self._sites) : min(head.sites_used, layout.CALL_SITES)]:
            operation, stack = self._file.call_site(offset)
            self._sites.append(CallSite(_name(operation), self._describe(stack)))
        counts: Counter[CallSite] = Counter()
        for site, count in zip(self._sites, body):
            if count:
                counts[site] += count
        calls = []
        for index in range(max(0, since, after.made - layout.LATEST_CALLS + 1), head.made):
            at = 2 * (index % layout.LATEST_CALLS)
            number, site_index = divmod(latest[at + 1], 1 << 16)
            if site_index >= len(self._sites):
                raise Damaged
            calls.append(Collective(number, self._sites[site_index], latest[at] / 1e9 - origin))
        return RankCollectives(counts, calls)

    def close(self) -> None:
        os.close(self._file.fd)

    def _read(self, offset: int, size: int) -> bytes:
        data = os.pread(self._file.fd, size, self._offset + offset)
        if len(data) < size:
            raise Damaged
        return data


def _name(operation: int) -> str:
    names = _OPERATIONS.split()
    return names[operation] if operation < len(names) else "collective"
