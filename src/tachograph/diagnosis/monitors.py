"""Workers that a framework's own memory monitor killed, before the kernel had to."""

from __future__ import annotations

import re
from typing import NamedTuple

from tachograph.diagnosis.evidence import Evidence, remembered
from tachograph.diagnosis.last_words import last_words, shortened
from tachograph.diagnosis.messages import tail_lines

_RAY = r"killed due to the node running low on memory|killed due to memory pressure \(OOM\)"
_DASK = r"KilledWorker: .*The last worker that attempt\w* to run the task was (\S+)\."


class Report(NamedTuple):
    monitor: str
    said: str
    time: float
    pids: list[int]


@remembered
def fatal_report(evidence: Evidence) -> Report | None:
    return _of_ray(evidence) or _of_dask(evidence)


def _of_ray(evidence: Evidence) -> Report | None:
    words = last_words(evidence)
    said = words.quote(_RAY)
    if said is None or words.final is None:
        return None
    text = "\n".join(message.text for message in words.roots)
    # It also lists the workers that it spared.
    pids = (
        re.findall(r"Selected to kill: .*?\bpid=(\d{1,9})", text) or re.findall(r"\bpid=(\d{1,9})", text)[:1]
    )
    return Report("Ray", said, words.final.time, list(map(int, pids)))


def _of_dask(evidence: Evidence) -> Report | None:
    """The error names only the worker. Why it died is in what its nanny logged."""
    final = last_words(evidence).final
    worker = re.search(_DASK, final.text) if final else None
    if worker is None:
        return None
    restart = re.compile(rf"Worker {re.escape(worker[1])} \(pid=(\d{{1,9}})\) exceeded \d+% memory budget")
    for line in reversed(tail_lines(evidence.recording.output(last_segments=2).read())):
        if found := restart.search(line.text):
            return Report("Dask", shortened(found[0]), line.time, [int(found[1])])
    return None
