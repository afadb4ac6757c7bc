"""A user of a test cluster."""

import re
from pathlib import Path

import yaml

from tachograph.diagnosis.diagnose import diagnose
from tachograph.targets import runs
from tests.rigs import images
from tests.rigs.control_plane import until
from tests.rigs.portable import SYSTEM_PYTHON

MANUAL = Path(__file__).parents[2] / "docs" / "kubernetes.md"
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


def verdict_of(run):
    return diagnose(run, runs.recordings_of(run))
