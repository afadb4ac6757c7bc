"""The two sockets that kubelet calls: one to register the driver, and one to prepare claims."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import grpc

from tachograph.agent import cdi
from tachograph.agent.claims import PreparedClaim, PreparedClaims
from tachograph.agent.lifetime import Lifetime, log
from tachograph.agent.messages import message
from tachograph.cluster.api import Object
from tachograph.cluster.claims import DRIVER
from tachograph.common.errors import TachoError

REGISTRATION = "pluginregistration.Registration"
DRA = "k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin"

_SERVER_THREADS = 4
_STOP_GRACE_SECONDS = 2  # for calls that are under way


def own_folder(kubelet_folder: Path) -> Path:
    return kubelet_folder / "plugins" / DRIVER


@contextmanager
def serving(kubelet_folder: Path, claims: PreparedClaims, lifetime: Lifetime) -> Iterator[None]:
    endpoint = own_folder(kubelet_folder) / "dra.sock"
    plugin = {"type": "DRAPlugin", "name": DRIVER, "endpoint": str(endpoint), "versions": ["v1.DRAPlugin"]}
    registration = {
        "GetInfo": _method("Nothing", "Plugin", lambda _: plugin),
        "NotifyRegistrationStatus": _method("Registration", "Nothing", partial(_registered, lifetime)),
    }
    dra = {
        "NodePrepareResources": _method("Claims", "Prepared", partial(_each, partial(_prepare, claims))),
        "NodeUnprepareResources": _method(
            "Claims", "Unprepared", partial(_each, partial(_unprepare, claims))
        ),
    }
    # In this order, since kubelet calls as soon as it sees the second.
    with (
        _listening(endpoint, DRA, dra),
        _listening(kubelet_folder / "plugins_registry" / f"{DRIVER}-reg.sock", REGISTRATION, registration),
    ):
        yield


@contextmanager
def _listening(socket: Path, service: str, methods: Object) -> Iterator[None]:
    server = grpc.server(
        ThreadPoolExecutor(_SERVER_THREADS), [grpc.method_handlers_generic_handler(service, methods)]
    )
    try:
        server.add_insecure_port(f"unix://{socket}")
    except RuntimeError:
        raise TachoError(
            f"cannot listen at {socket}: check --kubelet-folder, and that it is mounted"
        ) from None
    server.start()
    try:
        yield
    finally:
        server.stop(grace=_STOP_GRACE_SECONDS).wait()


def _method(asked: str, answered: str, answer: Callable[[Any], Object]) -> Any:
    return grpc.unary_unary_rpc_method_handler(
        lambda request, _: message(answered)(**answer(request)).SerializeToString(), message(asked).FromString
    )


def _registered(lifetime: Lifetime, status: Any) -> Object:
    if status.is_accepted:
        log.info("registered with kubelet")
    else:
        lifetime.end(TachoError(f"kubelet refused the driver: {status.error}"))
    return {}


def _each(handle: Callable[[Any], Object], request: Any) -> Object:
    """Handles each claim of a request. One claim's failure is its own answer, and affects no other."""
    pairs = []
    for claim in request.claims:
        try:
            outcome = handle(claim)
        except (TachoError, OSError) as error:
            log.error("%s/%s: %s", claim.namespace, claim.name, error)
            outcome = {"error": str(error)}
        pairs.append({"uid": claim.uid, "outcome": outcome})
    return {"claims": pairs}


def _prepare(claims: PreparedClaims, asked: Any) -> Object:
    return {"devices": list(_devices(claims.prepare(asked.namespace, asked.name, asked.uid)))}


def _unprepare(claims: PreparedClaims, asked: Any) -> Object:
    claims.unprepare(asked.uid)
    return {}


def _devices(claim: PreparedClaim) -> Iterator[Object]:
    for result, uuid, name in zip(claim.results, claim.uuids, claim.cdi_names):
        yield {
            "requests": [result["request"].partition("/")[0]],  # a container knows no subrequest
            "pool": result["pool"],
            "name": result["device"],
            "cdi_ids": [f"{cdi.NVIDIA_KIND}={uuid}", f"{cdi.SHARE_KIND}={name}"],
            "share_id": result.get("shareID"),
        }
