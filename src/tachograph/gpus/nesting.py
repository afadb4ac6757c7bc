"""Runs that were started by a job that has a share. Each has a share of its own."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping

from tachograph.gpus import ledger, pids
from tachograph.gpus.ledger import LedgerEntry


def enclosing(entries: list[LedgerEntry]) -> list[LedgerEntry]:
    """The shares of the jobs that this process is part of, innermost first."""
    owners = {process: entry for entry in entries if entry.portions for process in entry.processes.items()}
    found: list[LedgerEntry] = []
    while owners and (ancestor := pids.first_ancestor_among(os.getpid(), owners)):
        found.append(owners[ancestor])
        owners = {process: entry for process, entry in owners.items() if entry is not found[-1]}
    return found


def in_inner_shares(listed: Collection[int], uuid: str, job: Mapping[int, int], top: int) -> set[int]:
    """Those whose memory on that GPU is booked by a run that the job started. `job` has start times."""
    inner = {
        process
        for entry in ledger.entries()
        if any(portion.uuid == uuid for portion in entry.portions) and list(entry.processes)[-1:] != [top]
        for process in entry.processes.items()
        if process in job.items()
    }
    return {pid for pid in listed if inner and pids.first_ancestor_among(pid, inner)}
