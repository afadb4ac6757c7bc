"""Finding instances, and starting one. Nothing here or elsewhere stops or deletes one."""

from __future__ import annotations

import os
import time
from typing import Any

from tachograph.common.errors import TachoError
from tachograph.common.retry import backoff
from tachograph.targets.base import Unreachable
from tachograph.targets.gce import api, library
from tachograph.targets.gce.address import Address

Instance = Any  # the library's

UP = ("RUNNING", "PENDING_STOP")
STOPPED = ("TERMINATED", "STOPPED")
_COMING_UP = ("PENDING", "PROVISIONING", "STAGING")
_GOING_DOWN = ("PENDING_STOP", "STOPPING", "SUSPENDING")
_SETTLING_SECONDS = 600
_FIRST_POLL_SECONDS, _MAX_POLL_SECONDS = 0.2, 5


class InstanceGone(Unreachable):
    """The instance is stopped or deleted, so nothing runs on it."""

    def __init__(self, text: str, is_deleted: bool = False) -> None:
        super().__init__(text)
        self.is_deleted = is_deleted


def get(address: Address) -> Instance:
    try:
        return api.call(
            f"look up {address.instance}",
            lambda: library.compute("instances").get(**address.path, **api.ONCE),
        )
    except api.GoogleApiError as error:
        if error.status != 404:
            raise
        raise InstanceGone(
            f"there is no instance {address.instance} in {address.project}/{address.zone}: "
            "see `gcloud compute instances list`",
            is_deleted=True,
        ) from None


def running(address: Address) -> Instance:
    instance = get(address)
    if instance.status in STOPPED:
        raise InstanceGone(f"{address.instance} is stopped: start it with `{command(address, 'start')}`")
    if instance.status == "SUSPENDED":
        raise Unreachable(f"{address.instance} is suspended: resume it with `{command(address, 'resume')}`")
    if instance.status not in UP:
        raise Unreachable(
            f"{address.instance} is {instance.status}, and cannot be reached until it is RUNNING"
        )
    return instance


def settled(address: Address, is_to_be_started: bool) -> Instance:
    """The instance, once it is no longer on its way to a state in which it can be used."""
    passing = _COMING_UP + (_GOING_DOWN if is_to_be_started else ())
    deadline, pauses = time.monotonic() + _SETTLING_SECONDS, backoff(_FIRST_POLL_SECONDS, _MAX_POLL_SECONDS)
    while (instance := get(address)).status in passing and time.monotonic() < deadline:
        time.sleep(next(pauses))
    return instance


def start(address: Address, instance: Instance) -> None:
    client, doing = library.compute("instances"), f"start {address.instance}"
    method = client.resume_unary if instance.status == "SUSPENDED" else client.start_unary
    api.finish(address, doing, api.call(doing, lambda: method(**address.path, **api.ONCE)))


def pool(address: Address) -> list[str]:
    """The targets of a pool's members, with the running ones first."""
    wanted = " ".join(f'(labels.{key} = "{value}")' for key, value in address.labels.items())
    request = {"project": address.project, "filter": wanted}

    def members() -> list[Instance]:
        client = library.compute("instances")
        if address.zone:
            return list(client.list(request | {"zone": address.zone}, **api.ONCE))
        zones = client.aggregated_list(request, **api.ONCE)
        return [instance for _, zone in zones for instance in zone.instances]

    found = api.call(f"list the instances of {address.project}", members)
    if not found:
        raise TachoError(f"no instance matches {address.url}: see `gcloud compute instances add-labels`")
    found.sort(key=lambda instance: (instance.status != "RUNNING", instance.name, instance.zone))
    return [address.member(os.path.basename(instance.zone), instance.name) for instance in found]


def ip_of(address: Address, instance: Instance) -> str:
    cards = instance.network_interfaces
    if address.options.get("address") == "internal":
        found = [card.network_i_p for card in cards] + [card.ipv6_address for card in cards]
        remedy = "no internal address: leave out address=internal"
    else:
        found = [access.nat_i_p for card in cards for access in card.access_configs]
        found += [access.external_ipv6 for card in cards for access in card.ipv6_access_configs]
        remedy = "no external address: from inside its network, add ?address=internal to the target"
    if not any(found):
        raise TachoError(f"{address.instance} has {remedy}")
    return str(next(filter(None, found)))


def command(address: Address, verb: str) -> str:
    where = f"--zone {address.zone} --project {address.project}"
    return f"gcloud compute instances {verb} {address.instance} {where}"
