from contextlib import ExitStack
from functools import cache

import pytest

from tests.rigs import control_plane, kubelet


@pytest.fixture(scope="session")
def started():
    """Starts each kind of cluster once."""
    with ExitStack() as cleanup:
        yield cache(lambda rig, **options: cleanup.enter_context(rig.running(**options)))


def _entered(rig, **options):
    """A fixture that puts the test, and what it starts, in the cluster's network."""

    @pytest.fixture
    def fixture(started):
        with started(rig, **options).entered() as cluster:
            yield cluster

    return fixture


# A control plane with no kubelet.
cluster = _entered(control_plane)
# An API server alone, with 1.34's default feature gates: it drops consumable capacity.
ungated_cluster = _entered(control_plane, consumable_capacity=False, only_api=True)
# Its one node runs pods. Its tests are marked `kubelet`.
real_cluster = _entered(kubelet)


@pytest.fixture
def namespace(cluster):
    with cluster.namespace() as name:
        yield name
