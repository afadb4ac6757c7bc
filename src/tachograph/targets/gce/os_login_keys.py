"""Our keys in the user's OS Login profile, for instances that ignore the ones in metadata."""

from __future__ import annotations

import json
import time
from contextlib import suppress
from functools import cache
from importlib import import_module
from typing import Any
from urllib.parse import urlencode

from tachograph.common.errors import TachoError
from tachograph.targets.gce import api, library
from tachograph.targets.gce.address import Address

_COMMENT = " tachograph"
_SWITCH = "enable-oslogin"


def is_enabled(address: Address, instance: Any) -> bool:
    """Whether the instance uses OS Login. Its own setting overrides the project's."""
    settings = {item.key: item.value for item in instance.metadata.items}
    if not settings.get(_SWITCH):
        with suppress(
            api.GoogleApiError
        ):  # a role on one instance cannot read the project, and may not need to
            project = api.call(
                f"look up {address.project}",
                lambda: library.compute("projects").get(project=address.project, **api.ONCE),
            )
            settings = {item.key: item.value for item in project.common_instance_metadata.items}
    return settings.get(_SWITCH, "").lower() in ("true", "t", "1")


def add(address: Address, key: str, expires_at: float) -> str:
    """Adds the key, and returns the user to log in as."""
    entry = {"key": key + _COMMENT, "expiration_time_usec": int(expires_at * 1e6)}
    profile = api.call(
        "add a key to your OS Login profile",
        lambda: library.os_login().import_ssh_public_key(
            {"parent": _account(), "ssh_public_key": entry, "project_id": address.project}, **api.ONCE
        ),
    ).login_profile
    if not profile.posix_accounts:
        raise TachoError(f"OS Login has no Linux user for {_account()}: ask for the Compute OS Login role")
    return str(max(profile.posix_accounts, key=lambda account: account.primary).username)


def remove(address: Address, key: str, is_in_doubt: bool) -> None:
    """Takes the key out, with any expired ones of ours."""

    def attempt() -> None:
        client = library.os_login()
        profile = client.get_login_profile({"name": _account(), "project_id": address.project}, **api.ONCE)
        for fingerprint, entry in profile.ssh_public_keys.items():
            has_expired = 0 < entry.expiration_time_usec < time.time() * 1e6
            if entry.key.startswith(key) or (has_expired and entry.key.rstrip().endswith(_COMMENT)):
                with suppress(import_module("google.api_core.exceptions").NotFound):  # another caller's sweep
                    client.delete_ssh_public_key(name=f"{_account()}/sshPublicKeys/{fingerprint}", **api.ONCE)

    api.call("take a key out of your OS Login profile", attempt)


@cache
def _account() -> str:
    """The credentials' account. A person's do not hold their address, so it is asked of their token."""
    credentials, send = library.credentials(), import_module("google.auth.transport.requests").Request()
    if not credentials.valid:
        credentials.refresh(send)
    email = getattr(credentials, "service_account_email", None)
    if not email:
        answer = send(
            f"{library.emulator() or 'https://oauth2.googleapis.com'}/tokeninfo",
            method="POST",
            body=urlencode({"access_token": credentials.token}),
            headers={"Content-Type": "application/x-www-form-urlencoded"},
            timeout=api.ONCE["timeout"],
        )
        email = answer.status == 200 and json.loads(answer.data).get("email")
    if not email:
        raise TachoError(
            "OS Login needs to know whose the credentials are: run `gcloud auth application-default login`"
        )
    return f"users/{email}"
