import pytest

from tests.helpers.command import until
from tests.rigs import docker
from tests.rigs.portable import SYSTEM_PYTHON
from tests.targets.sites import Site


@pytest.fixture(scope="session")
def dockerd():
    with docker.daemon() as started:
        yield started


@pytest.fixture
def engine(dockerd, tacho):
    """The daemon, cleared of the test's containers and their monitors afterwards."""
    tacho.env["DOCKER_HOST"] = dockerd.address
    yield dockerd
    if left := dockerd.containers():
        dockerd("rm", "--force", *left, check=False)
    until(lambda: not any(map(docker.has_monitor, (tacho.home, *tacho.other_homes))))


@pytest.fixture
def docker_site(engine, driver):
    return Site(["--image", docker.IMAGE], SYSTEM_PYTHON, "docker")


@pytest.fixture
def ssh_docker_site(gpu_machine, engine, tacho):
    """It finds its daemon through a context, as with rootless Docker."""
    del tacho.env["DOCKER_HOST"]
    (gpu_machine.folder / "bin/docker").symlink_to(engine.client)
    engine.become_context_of(gpu_machine.folder)
    target = gpu_machine.introduce(tacho)
    return Site(["--target", target, "--image", docker.IMAGE], SYSTEM_PYTHON, target)
