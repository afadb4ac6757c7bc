"""From a running instance to an SSH connection, with its host key checked."""

from __future__ import annotations

import re
import time
from contextlib import suppress
from itertools import chain, repeat
from pathlib import Path

from tachograph.common.errors import TachoError
from tachograph.common.log import warn
from tachograph.common.retry import backoff
from tachograph.record import layout
from tachograph.record.home import own_folder
from tachograph.targets.base import Unreachable
from tachograph.targets.gce import api, instances, library, temporary_key
from tachograph.targets.gce.address import Address
from tachograph.targets.ssh.connection import (
    PAUSE_AFTER_DENIAL_SECONDS,
    Connection,
    HostKeyRejected,
    LoginDenied,
    Route,
    TurnedAway,
)

_KEY_SECONDS = 60  # for the guest agent to notice a new one
_BOOT_SECONDS = 300  # from an instance's start until sshd listens
_FIRST_RETRY_SECONDS, _MAX_RETRY_SECONDS = 0.1, 3
_FIRST_PAUSES_AFTER_DENIAL = 0.5, 2  # so few that sshd does not lock us out
_QUIET_RETRY_SECONDS = 2  # the user is told of the wait once the pauses are longer


def connect(address: Address, instance: instances.Instance, may_be_booting: bool) -> Connection:
    """Logs in with a temporary key. sshd asks for it only at login, so it is gone again when this returns."""
    ip = instances.ip_of(address, instance)
    alias = f"compute.{instance.id}"  # an address passes from one instance to another, and so may a name
    known_hosts = Path(own_folder(), "known_hosts", alias)
    is_published = _learn_host_keys(address, alias, known_hosts)
    booted_by = api.seconds_of(instance.last_start_timestamp) + _BOOT_SECONDS if may_be_booting else 0
    with temporary_key.added(address, instance) as key:
        settings = {
            "User": key.user,
            "IdentityFile": _quoted(key.private_file),
            "IdentitiesOnly": "yes",
            "HostKeyAlias": alias,
            "UserKnownHostsFile": _quoted(known_hosts),
            "GlobalKnownHostsFile": "/dev/null",
            "StrictHostKeyChecking": "yes" if known_hosts.exists() else "accept-new",
            "CheckHostIP": "no",
            "UpdateHostKeys": "no",
            "ControlPath": "none",
        }
        flags = tuple(f"-o{name}={value}" for name, value in settings.items())
        route = Route(ip, flags, address.options.get("python", "python3"))
        try:
            return _log_in(address, route, key.user, booted_by)
        except HostKeyRejected:
            source = "published in its guest attributes" if is_published else "had when it was first used"
            remedy = "correct its hostkeys/ attributes" if is_published else f"delete {known_hosts}"
            raise TachoError(
                f"the host key at {ip} is not the one that {address.instance} {source}, "
                f"so nothing was sent. If you know why it changed, {remedy}"
            ) from None


def _log_in(address: Address, route: Route, user: str, booted_by: float) -> Connection:
    key_by, has_spoken, was_denied = max(time.time() + _KEY_SECONDS, booted_by), False, False
    after_silence = backoff(_FIRST_RETRY_SECONDS, _MAX_RETRY_SECONDS)
    after_denial = chain(_FIRST_PAUSES_AFTER_DENIAL, repeat(PAUSE_AFTER_DENIAL_SECONDS))
    while True:
        connection = Connection(address.url, route)
        try:
            connection.greet()
            return connection
        except BaseException as error:
            connection.close()
            if not isinstance(error, Unreachable) or isinstance(error, HostKeyRejected):
                raise
            is_denied = isinstance(error, LoginDenied)
            was_denied |= is_denied
            # The denials of other commands count towards a lock-out too.
            awaits_key = is_denied or (was_denied and isinstance(error, TurnedAway))
            if time.time() > (key_by if awaits_key else booted_by):
                if not is_denied:
                    raise
                raise TachoError(
                    f"{address.instance} did not accept a key for {user}: check that its guest agent "
                    "runs, and that this user may log in. With OS Login, that takes the Compute OS Login role"
                ) from None
        pause = next(after_denial if is_denied else after_silence)
        if pause > _QUIET_RETRY_SECONDS and not has_spoken:
            has_spoken = True
            warn(f"waiting for {address.instance} to {'accept the key' if is_denied else 'answer'}")
        if not is_denied:
            instances.running(address)  # it may have been taken away again
        time.sleep(pause)


def _learn_host_keys(address: Address, alias: str, known_hosts: Path) -> bool:
    """Stores the host keys that the instance has published, and returns whether it has any.

    Most have none: it takes a setting, before their first boot.
    """
    known_hosts.parent.mkdir(0o700, parents=True, exist_ok=True)
    request = {**address.path, "query_path": "hostkeys/"}
    with suppress(api.GoogleApiError):
        published = api.call(
            f"read the host keys of {address.instance}",
            lambda: library.compute("instances").get_guest_attributes(request, **api.ONCE),
        )
        keys = [f"{item.key} {item.value.strip()}" for item in published.query_value.items]
        # Any process on the instance can write these.
        if lines := [f"{alias} {key}\n" for key in keys if re.fullmatch(r"[\w@.-]+ [\w+/=]+", key)]:
            layout.write_atomically(str(known_hosts), "".join(lines).encode())
            return True
    return False


def _quoted(path: Path) -> str:
    return '"{}"'.format(re.sub(r'(["\\])', r"\\\1", str(path)).replace("%", "%%"))
