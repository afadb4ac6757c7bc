"""Our lines in an instance's `ssh-keys`. Everything else in its metadata stays byte for byte."""

from __future__ import annotations

import json
import re
import time
from contextlib import suppress

from tachograph.targets.gce import api, instances, library
from tachograph.targets.gce.address import Address

_ITEM = "ssh-keys"
_TIME = "%Y-%m-%dT%H:%M:%S+0000"  # which sorts as text
_OURS = re.compile(r'\S+ (\S+) google-ssh \{"userName":"tachograph","expireOn":"([\dT:-]{19}\+0000)"\}\s*')


def add(address: Address, key: str, expires_at: float) -> str:
    """Adds the key, and returns the user to log in as."""
    note = {"userName": "tachograph", "expireOn": time.strftime(_TIME, time.gmtime(expires_at))}
    line = f"{address.user}:{key} google-ssh {json.dumps(note, separators=(',', ':'))}"
    _change(address, f"add a key to {address.instance}", key, [line])
    return address.user


def remove(address: Address, key: str, is_in_doubt: bool) -> None:
    """Takes the key out. It `is_in_doubt` after an `add` that was cut short, and may still be on its way."""
    doing = f"take a key out of {address.instance}"
    with suppress(instances.InstanceGone):
        if is_in_doubt:
            with suppress(api.GoogleApiError):
                for operation in api.operations_on(address, instances.get(address).id):
                    if operation.operation_type == "setMetadata" and not api.is_done(operation):
                        with suppress(api.GoogleApiError):
                            api.finish(address, doing, operation)
        _change(address, doing, key, [])


def edited(value: str | None, key: str, added: list[str]) -> str | None:
    """The item's value with the `added` lines, and without that key or expired ones of ours.

    None, for no item at all, is not the same as an empty one.
    """
    now = time.strftime(_TIME, time.gmtime())

    def stays(line: str) -> bool:
        ours = _OURS.fullmatch(line)
        return not ours or (ours[1] != key.split()[1] and ours[2] > now)

    lines = [*added, *filter(stays, [] if value is None else value.split("\n"))]
    return "\n".join(lines) if lines else None


def _change(address: Address, doing: str, key: str, added: list[str]) -> None:
    def attempt() -> None:
        metadata = instances.get(address).metadata
        items = {item.key: item for item in metadata.items}
        before = items[_ITEM].value if _ITEM in items else None
        after = edited(before, key, added)
        if after == before:
            return
        if after is None:
            del items[_ITEM]
        else:
            items[_ITEM] = {"key": _ITEM, "value": after}
        changed = {"fingerprint": metadata.fingerprint, "items": list(items.values())}
        request = {**address.path, "metadata_resource": changed}
        api.finish(address, doing, library.compute("instances").set_metadata_unary(request, **api.ONCE))

    api.call(doing, attempt)
