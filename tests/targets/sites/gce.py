import pytest

from tests.helpers.command import until
from tests.rigs import compute_engine
from tests.rigs.portable import SYSTEM_PYTHON
from tests.targets.sites import Site


@pytest.fixture
def cloud(offline, tacho):
    with compute_engine.cloud(tacho) as fake:
        yield fake


@pytest.fixture
def gce_site(gpu_machine, cloud):
    instance = cloud.add("trainer", gpu_machine)
    target = cloud.url("trainer")
    yield Site(["--target", target], SYSTEM_PYTHON, target)
    until(lambda: not instance.metadata)  # whatever the test did, no key is left
