from contextlib import ExitStack

import pytest

from tests.rigs import agent, control_plane


@pytest.fixture(scope="session")
def installed(started):
    with started(control_plane).entered() as cluster:
        agent.install(cluster)


@pytest.fixture
def new_node(cluster, installed, nvml_library):
    with ExitStack() as cleanup:

        def add(**options):
            node = cleanup.enter_context(agent.node(cluster, nvml_library, **options))
            cleanup.callback(lambda: print(node.log))  # shown if the test fails
            return node

        yield add


@pytest.fixture
def node(new_node):
    return new_node()
