import pytest

from tests.rigs import control_plane, kubelet


@pytest.fixture(scope="session")
def shared_control_plane():
    with control_plane.running() as plane:
        yield plane


@pytest.fixture
def cluster(shared_control_plane):
    """A control plane with no kubelet. The test, and what it starts, is in its network."""
    with shared_control_plane.entered() as plane:
        yield plane


@pytest.fixture
def namespace(cluster):
    with cluster.namespace() as name:
        yield name


@pytest.fixture(scope="session")
def shared_ungated_control_plane():
    with control_plane.running(consumable_capacity=False, only_api=True) as plane:
        yield plane


@pytest.fixture
def ungated_cluster(shared_ungated_control_plane):
    """An API server alone, with 1.34's default feature gates: it drops consumable capacity."""
    with shared_ungated_control_plane.entered() as plane:
        yield plane


@pytest.fixture(scope="session")
def shared_kubelet():
    with kubelet.running() as cluster:
        yield cluster


@pytest.fixture
def real_cluster(shared_kubelet):
    """A cluster whose one node runs pods. Its tests are marked `kubelet`."""
    with shared_kubelet.entered() as cluster:
        yield cluster
