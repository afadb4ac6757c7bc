"""A key that the instance accepts for one login, and that is taken out again whatever happens."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from tachograph.common.errors import TachoError
from tachograph.common.log import warn
from tachograph.common.units import MINUTE
from tachograph.targets.gce import instances, metadata_keys, os_login_keys
from tachograph.targets.gce.address import Address

_LIFE_MINUTES = 10
_STORES = {"metadata": metadata_keys, "os-login": os_login_keys}


class TemporaryKey(NamedTuple):
    """A key that the instance accepts for now, and the user that it logs in as."""

    user: str
    private_file: Path


@contextmanager
def added(address: Address, instance: instances.Instance) -> Iterator[TemporaryKey]:
    store = "os-login" if os_login_keys.is_enabled(address, instance) else "metadata"
    with tempfile.TemporaryDirectory(prefix="tacho-key-") as folder:
        key = _generate(Path(folder, "key"))
        remover = _start_remover(address.url, store, key, folder)
        user, outcome = None, b""
        try:
            try:
                user = _STORES[store].add(address, key, time.time() + _LIFE_MINUTES * MINUTE)
                yield TemporaryKey(user, Path(folder, "key"))
            finally:
                try:
                    _STORES[store].remove(address, key, is_in_doubt=user is None)
                    outcome = b"removed\n"
                except TachoError as error:
                    warn(f"{error}. It expires in {_LIFE_MINUTES} minutes, and a later use takes it out")
        finally:
            assert remover.stdin
            with suppress(OSError), remover.stdin:
                remover.stdin.write(outcome)
            if outcome:
                remover.wait()


def _generate(path: Path) -> str:
    try:
        command = ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", str(path)]
        subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=True)
    except FileNotFoundError:
        raise TachoError("there is no `ssh-keygen` program here: install OpenSSH's client") from None
    except subprocess.CalledProcessError as error:
        raise TachoError(f"ssh-keygen could not make a key: {error.stderr.strip()}") from None
    return path.with_suffix(".pub").read_text().strip()


def _start_remover(url: str, store: str, key: str, folder: str) -> subprocess.Popen[bytes]:
    """Starts a shell that waits to hear that the key is out, and takes it out if its input ends first.

    A signal handler would not do: logins happen on any thread of any program, and SIGKILL has none.
    """
    code = f"import sys; sys.path[:] = sys.argv[5:]; import {__name__} as m; m._remove(*sys.argv[1:5])"
    command = [sys.executable, "-c", code, url, store, key, folder, *map(os.path.abspath, sys.path)]
    return subprocess.Popen(
        ["/bin/sh", "-c", 'read removed || exec "$@"', "tacho-key-deputy", *command],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )


def _remove(url: str, store: str, key: str, folder: str) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    _STORES[store].remove(Address.parse(url), key, is_in_doubt=True)
