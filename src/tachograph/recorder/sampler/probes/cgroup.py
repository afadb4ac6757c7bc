"""The job's container."""

from __future__ import annotations

from tachograph.record.tables import Cgroup, Tables
from tachograph.recorder.sampler.probes.base import Probe, Unavailable
from tachograph.system.cgroup_reader import CgroupReader
from tachograph.system.cgroups import Cgroups


class CgroupProbe(Probe):
    subject = "the container"

    def __init__(self, located: Cgroups) -> None:
        self._located = located
        self._reader: CgroupReader | None = None

    def read(self) -> Tables:
        if not self._located:
            raise Unavailable("no cgroups are mounted")
        self._reader = self._reader or CgroupReader(self._located)
        return {Cgroup: {0: self._reader.read()}}
