"""The agent's life: from its start, whichever way it ends, it leaves no GPU on offer."""

from __future__ import annotations

import fcntl
import logging
import os
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple, NoReturn

from tachograph.agent import cdi, plugin
from tachograph.agent.claims import PreparedClaims
from tachograph.agent.enforcer import Enforcer
from tachograph.agent.lifetime import AgentStopped, Lifetime, log
from tachograph.agent.monitor import GpuMonitor
from tachograph.agent.publisher import Publisher
from tachograph.cluster.api import Api, ApiError
from tachograph.cluster.support import check_version
from tachograph.common.errors import TachoError
from tachograph.gpus import state


class AgentSettings(NamedTuple):
    """The flags of `tacho agent`."""

    node: str
    kubeconfig: str | None
    kubelet_folder: Path
    cdi_folders: list[Path]
    interval: float
    grace: float
    mps_pipe: str | None


def serve(settings: AgentSettings) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.INFO)
    lifetime = Lifetime()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: lifetime.end())
    api = Api.from_kubeconfig(settings.kubeconfig) if settings.kubeconfig else Api.from_pod()
    publisher = Publisher(api, settings.node, lifetime)
    with ExitStack() as held:
        try:
            held.enter_context(_node_lock(plugin.own_folder(settings.kubelet_folder)))
            _run(settings, api, publisher, lifetime)
        except _AnotherAgent:
            raise  # the slices are the other agent's
        except AgentStopped:
            publisher.withdraw()
            log.info("stopped, and withdrew this node's GPUs")
        except Exception as error:
            lifetime.end(error)
            try:
                publisher.withdraw()
            except ApiError as refusal:
                log.error("could not withdraw this node's GPUs: %s", refusal)
            raise


def _run(settings: AgentSettings, api: Api, publisher: Publisher, lifetime: Lifetime) -> NoReturn:
    folder = plugin.own_folder(settings.kubelet_folder)
    os.environ[state.VARIABLE] = str(folder)  # so that a GPU's fault is remembered across restarts
    specs = cdi.CdiSpecs(settings.cdi_folders)
    monitor = GpuMonitor(specs, settings.interval, lifetime)
    monitor.start()
    claims = PreparedClaims(api, folder / "claims", specs, monitor, settings.mps_pipe)
    # Running pods are served and held to their shares even while the API server is away.
    lifetime.spawn(lambda: Enforcer(api, settings.node, claims, settings.grace, lifetime).run(monitor))
    with plugin.serving(settings.kubelet_folder, claims, lifetime):
        for warning in lifetime.persist(lambda: check_version(api)):
            log.warning(warning)
        lifetime.persist(claims.refresh)
        publisher.run(monitor.offered)


class _AnotherAgent(TachoError):
    """Another agent runs on this node."""


@contextmanager
def _node_lock(folder: Path) -> Iterator[None]:
    if not folder.parent.is_dir():
        raise TachoError(f"there is no {folder.parent}: name kubelet's own folder with --kubelet-folder")
    folder.mkdir(mode=0o700, exist_ok=True)
    with open(folder / "lock", "w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise _AnotherAgent("another agent is running on this node: stop that one first") from None
        yield
