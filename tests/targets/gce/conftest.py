from contextlib import ExitStack

import pytest

from tachograph.targets import addresses
from tachograph.targets.gce import library
from tachograph.targets.gce.target import GceTarget
from tests.helpers.gce import METADATA
from tests.rigs import sshd


@pytest.fixture
def box(cloud, machines, project):
    return cloud.add("trainer", machines(), metadata=METADATA)


@pytest.fixture
def here(cloud, tacho, project, monkeypatch):
    """Makes targets in this process, which imports Google's library once for all its tests."""
    sshd.configure_client(tacho)
    for name in (*cloud.env, "PATH", "TACHO_HOME"):
        monkeypatch.setenv(name, tacho.env[name])
    monkeypatch.chdir(project)
    monkeypatch.setattr(GceTarget, "_has_started_one", False)
    with ExitStack() as cleanup:
        for cached in (library.compute, library.os_login, addresses.open_target):
            cleanup.callback(cached.cache_clear)

        def target(url):
            cleanup.callback(addresses.open_target(url).close)
            return addresses.open_target(url)

        yield target
