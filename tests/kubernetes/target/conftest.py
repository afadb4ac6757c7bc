import re
import sys
from pathlib import Path

import pytest
import yaml

from tachograph import Job, Kubernetes
from tachograph.diagnosis.diagnose import diagnose
from tachograph.record.run import StoredRun
from tachograph.targets import addresses, runs, start
from tachograph.targets.base import Options
from tests.helpers import needs
from tests.rigs import host_node, images
from tests.rigs.control_plane import until
from tests.rigs.portable import SYSTEM_PYTHON
from tests.targets.sites.ssh import OLDEST_PYTHON

MANUAL = Path(__file__).parents[3] / "docs" / "kubernetes.md"
KINDS = (
    "/apis/batch/v1/namespaces/{}/jobs",
    *(f"/api/v1/namespaces/{{}}/{kind}" for kind in ("pods", "secrets", "services")),
    *(f"/apis/resource.k8s.io/v1/namespaces/{{}}/resourceclaim{kind}" for kind in ("s", "templates")),
)
# What a job of several nodes begins with.
MEETING = """\
import os, socket, time
rank, address = int(os.environ["RANK"]), (os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
def link_to_first():
    for _ in range(2000):
        try:
            return socket.create_connection(address)
        except OSError:
            time.sleep(0.5)
"""


class User:
    """Someone with only the rights that the manual lists, in one namespace."""

    def __init__(self, cluster, namespace, tacho):
        self.cluster, self.namespace, self.tacho = cluster, namespace, tacho
        self.target = f"k8s:///{namespace}"
        tacho.folder = self.project = tacho.folder / "project"
        self.project.mkdir(exist_ok=True)
        self.lose()

    def lose(self, *resources):
        role = yaml.safe_load(re.search(r"```yaml\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1])
        rules = [rule for rule in role["rules"] if rule["resources"][0] not in resources]
        self.tacho.env["KUBECONFIG"] = str(self.cluster.user(self.namespace, rules))

    def job(self, code="", name="job", **keys):
        """The arguments that run it."""
        (self.project / f"{name}.py").write_text(code)
        selector = {"nodeSelector": {"tests/namespace": self.namespace}}
        job = {
            "name": name,
            "command": [SYSTEM_PYTHON, f"{name}.py"],
            "target": self.target,
            "image": images.PYTHON,
        }
        job |= keys | {"kubernetes": selector | keys.get("kubernetes", {})}
        (self.project / f"{name}.yaml").write_text(yaml.safe_dump(job))
        return ["run", "-f", f"{name}.yaml"]

    def pods(self):
        return self.cluster.api.get(f"/api/v1/namespaces/{self.namespace}/pods")["items"]

    def assert_nothing_is_left(self):
        paths = [path.format(self.namespace) for path in KINDS]
        until(lambda: not any(self.cluster.api.get(path)["items"] for path in paths))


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


def verdict_of(run):
    return diagnose(run, runs.recordings_of(run))


@pytest.fixture
def node(cluster, namespace, tmp_path):
    """In its pods, `python3` is the oldest that tacho accepts."""
    programs = tmp_path / "bin"
    programs.mkdir()
    (programs / "python3").symlink_to(needs.program(str(OLDEST_PYTHON)))
    (programs / "py-spy").symlink_to(Path(sys.executable).with_name("py-spy"))
    with host_node.running(cluster, namespace, tmp_path / "node", f"{programs}:/usr/bin:/bin") as found:
        yield found
