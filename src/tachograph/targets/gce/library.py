"""Google's clients, and their credentials. Nothing is imported until one is asked for."""

from __future__ import annotations

import importlib.util
import os
import sys
import threading
from functools import cache
from importlib import import_module
from typing import Any

from tachograph.common.extras import require

_COMPUTE = "google.cloud.compute_v1"
_SERVICES = {
    "instances": "InstancesClient",
    "zone_operations": "ZoneOperationsClient",
    "projects": "ProjectsClient",
}
_importing = threading.Lock()


def emulator() -> str | None:
    """The address of a stand-in for Google's APIs, if one is set. It is never sent credentials."""
    return os.environ.get("TACHO_GCE_EMULATOR") or None


def load() -> None:
    with _importing:
        require("gce", "google.auth", "google.api_core.exceptions", "google.cloud")
        if _COMPUTE not in sys.modules:
            _import_narrowly()


@cache
def compute(service: str) -> Any:
    load()
    return _client(getattr(import_module(f"{_COMPUTE}.services.{service}"), _SERVICES[service]))


@cache
def os_login() -> Any:
    require("gce", "google.cloud.oslogin_v1")
    return _client(import_module("google.cloud.oslogin_v1").OsLoginServiceClient)


@cache
def credentials() -> Any:
    if emulator():
        return import_module("google.auth.credentials").AnonymousCredentials()
    return import_module("google.auth").default(["https://www.googleapis.com/auth/cloud-platform"])[0]


def _client(kind: Any) -> Any:
    return kind(credentials=credentials(), transport="rest", client_options={"api_endpoint": emulator()})


def _import_narrowly() -> None:
    """Imports only the services in use, since the package's hundred double the time to reach an instance.

    The package's `__init__` is put off until someone else in this process asks it for a name.
    """
    spec = importlib.util.find_spec(_COMPUTE)
    if spec is None:
        return require("gce", _COMPUTE)
    package = sys.modules[_COMPUTE] = importlib.util.module_from_spec(spec)
    vars(sys.modules["google.cloud"])["compute_v1"] = package

    def finish(name: str) -> Any:
        assert spec.loader
        del vars(package)["__getattr__"]
        spec.loader.exec_module(package)
        return getattr(package, name)

    try:
        return require("gce", *(f"{_COMPUTE}.services.{service}" for service in _SERVICES))
    finally:
        vars(package)["__getattr__"] = finish
