import sys
from pathlib import Path

import pytest

from tachograph import Job, Kubernetes
from tachograph.record.run import StoredRun
from tachograph.targets import addresses, start
from tachograph.targets.base import Options
from tests.helpers import needs
from tests.helpers.kubernetes import User
from tests.helpers.targets import OLDEST_PYTHON
from tests.rigs import host_node


@pytest.fixture
def user(cluster, namespace, tacho):
    return User(cluster, namespace, tacho)


@pytest.fixture
def launch(user, tacho, monkeypatch):
    """In this process, which saves starting one."""

    def launch(options=None, command="train", **keys):
        for name in ("KUBECONFIG", "TACHO_HOME"):
            monkeypatch.setenv(name, tacho.env[name])
        selector = Kubernetes(node_selector={"tests/namespace": user.namespace})
        job = Job(
            command, target=user.target, image="trainer:1", workdir=user.project, kubernetes=selector, **keys
        )
        return StoredRun.open(start.launch(*start.named(job, options or Options(detach=True))).run_folder)

    yield launch
    addresses.open_target(user.target).close()


@pytest.fixture
def node(cluster, namespace, tmp_path):
    """In its pods, `python3` is the oldest that tacho accepts."""
    programs = tmp_path / "bin"
    programs.mkdir()
    (programs / "python3").symlink_to(needs.program(str(OLDEST_PYTHON)))
    (programs / "py-spy").symlink_to(Path(sys.executable).with_name("py-spy"))
    with host_node.running(cluster, namespace, tmp_path / "node", f"{programs}:/usr/bin:/bin") as found:
        yield found
