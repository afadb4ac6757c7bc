"""An instance as a target: SSH, once Google has said where it is and let us in."""

from __future__ import annotations

import json
from contextlib import suppress
from typing import Any

from tachograph.common.errors import TachoError
from tachograph.common.log import warn
from tachograph.job.spec import Job
from tachograph.record.placement import Placement
from tachograph.targets.base import NotStarted, Options, RemoteRequest, Unreachable
from tachograph.targets.gce import instances, login, termination
from tachograph.targets.gce.address import Address
from tachograph.targets.ssh.connection import Connection
from tachograph.targets.ssh.target import SshTarget


class GceTarget(SshTarget):
    """One Compute Engine instance, or a pool of them."""

    _has_started_one = False  # or a job that fits nowhere would start a whole pool

    def __init__(self, url: str) -> None:
        super().__init__(url)
        self._address = Address.parse(url)
        self._has_answered = False
        self._just_closed: set[str] = set()

    def check_address(self) -> None:
        """Does nothing, since the constructor has parsed the address."""

    def candidates(self) -> list[str]:
        return instances.pool(self._address) if self._address.labels else [self.url]

    def describe(self, job: Job, options: Options) -> str:
        address = self._address
        where = {**address.path, "labels": address.labels, "user": address.user, **address.options}
        described = json.loads(super().describe(job, options))
        return json.dumps(described | {"instance": {k: v for k, v in where.items() if v}}, indent=2)

    def dial(self) -> Connection:
        if self._address.labels:
            raise TachoError(f"{self.url} is a pool: name one of {', '.join(self.candidates())}")
        instance = instances.running(self._address)
        connection = login.connect(self._address, instance, may_be_booting=not self._has_answered)
        self._has_answered = True
        return connection

    def launch(self, job: Job, options: Options, placement: Placement) -> None:
        if placement.path.exists():
            with suppress(
                instances.InstanceGone
            ):  # what became of the earlier launch is then for `pull` to tell
                super().launch(job, options, placement)
            return
        placement.state["instance_id"] = self._ready_instance().id
        super().launch(job, options, placement)
        with suppress(TachoError):  # so that there is a record here to add a preemption to
            super().pull(placement)

    def _ready_instance(self) -> instances.Instance:
        address = self._address
        is_asked = address.options.get("start") == "true"
        instance = instances.settled(address, is_to_be_started=is_asked)
        if instance.status not in (*instances.STOPPED, "SUSPENDED"):
            return instance
        state = "suspended" if instance.status == "SUSPENDED" else "stopped"
        if not is_asked:
            mark = "&" if "?" in self.url else "?"
            raise NotStarted(
                f"{address.instance} is {state}: to start it, add {mark}start=true to the target"
            )
        if GceTarget._has_started_one:
            raise NotStarted(f"{address.instance} is {state}, and a run starts only one instance")
        stop = instances.command(address, "stop")
        # Said first, since the start goes on through a Ctrl-C.
        warn(f"starting {address.instance}. It is left running: stop it with `{stop}`")
        instances.start(address, instance)
        GceTarget._has_started_one = True
        return instances.settled(address, is_to_be_started=False)

    def pull(self, placement: Placement, wait_seconds: float = 0) -> bool:
        try:
            if super().pull(placement, wait_seconds):
                return True
            absence = None
        except Unreachable as error:
            absence = self._absence(placement, error)
        termination.record(self._address, placement, absence)
        placement.state["is_cut_short"] = bool(absence and not absence.is_for_good)
        self._just_closed.add(placement.run_id)
        return False

    def _absence(self, placement: Placement, error: Unreachable) -> termination.Absence:
        """Why the instance cannot give the rest of the record. Raises `error` if the job may be running."""
        name = self._address.instance
        try:
            if instances.running(self._address).id != placement.state["instance_id"]:
                return termination.Absence(f"{name} was deleted, and another has its name", is_for_good=True)
        except instances.InstanceGone as gone:
            state = "no longer exists" if gone.is_deleted else "is stopped"
            return termination.Absence(f"{name} {state}", is_for_good=gone.is_deleted)
        if termination.has_ended(self._address, placement):
            return termination.Absence(f"{name} went down, and does not answer")
        raise error

    def ask(self, placement: Placement, request: RemoteRequest) -> list[Any]:
        with suppress(instances.InstanceGone):
            return super().ask(placement, request)
        return []

    def fetch_outputs(self, placement: Placement) -> None:
        """Brings the outputs back, and the rest of a record that was out of reach when the run was closed."""
        if placement.state.get("is_cut_short") and placement.run_id not in self._just_closed:
            instances.running(self._address)
            self.pull(placement)
            placement.save()
        super().fetch_outputs(placement)

    def remove(self, placement: Placement) -> None:
        try:
            super().remove(placement)
        except instances.InstanceGone as gone:
            if not gone.is_deleted:
                raise
