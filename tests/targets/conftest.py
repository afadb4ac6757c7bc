from contextlib import ExitStack

import pytest

from tests.rigs import network, sshd
from tests.targets.sites.docker import docker_site, dockerd, engine, ssh_docker_site  # noqa: F401
from tests.targets.sites.gce import cloud, gce_site  # noqa: F401
from tests.targets.sites.local import local_site  # noqa: F401
from tests.targets.sites.ssh import gpu_machine, ssh_site  # noqa: F401


@pytest.fixture(params=["local", "docker", "ssh", "ssh_docker", "gce"])
def site(request, project):
    """Each target in turn, with `tacho` ready to reach it."""
    return request.getfixturevalue(f"{request.param}_site")


@pytest.fixture
def offline():
    with network.loopback_only():
        yield


@pytest.fixture
def project(tacho):
    """The user's working folder, apart from their store."""
    tacho.folder = tacho.folder / "project"
    tacho.folder.mkdir()
    return tacho.folder


@pytest.fixture
def machines(offline, tmp_path_factory):
    with ExitStack() as cleanup:
        yield lambda **settings: cleanup.enter_context(
            sshd.machine(tmp_path_factory.mktemp("box"), **settings)
        )
