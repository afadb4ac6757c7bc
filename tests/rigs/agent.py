"""The real `tacho agent` with the rights that deploy/ gives it: with no kubelet, or in the guest."""

import fcntl
import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import grpc

import tachograph
from tachograph.agent import plugin
from tachograph.agent.messages import message
from tachograph.agent.publisher import SLICES
from tachograph.cluster.api import Api, ApiError
from tachograph.cluster.claims import DRIVER, PREFIX, RESOURCE_API, template_spec
from tests.helpers.command import TACHO
from tests.rigs import images, kubelet, nvidia_cdi, nvml
from tests.rigs.control_plane import TIMEOUT_SECONDS, until

DEPLOY = Path(__file__).parents[2] / "deploy"
ACCOUNT = ("tachograph", "tacho-agent")


def install(cluster):
    """Applies deploy/, and waits until its rights and policies are in force."""
    cluster.kubectl("apply", "--server-side", "--force-conflicts", "--kustomize", DEPLOY)
    agent = Api.from_kubeconfig(str(cluster.kubeconfig_of(*ACCOUNT)))
    several = template_spec(1, None, None)
    several["spec"]["devices"]["requests"][0]["exactly"]["count"] = 2
    templates = f"/apis/{RESOURCE_API}/namespaces/{ACCOUNT[0]}/resourceclaimtemplates"
    until(lambda: "own node" in refusal(agent, SLICES, foreign_slice("elsewhere", DRIVER)))
    until(lambda: "crash" in refusal(cluster.api, templates, {"metadata": {"name": "two"}, "spec": several}))


@contextmanager
def in_guest(cluster, *flags):
    """The node has one agent, so test runs that share the guest take turns."""
    with (cluster.folder / "agent.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with _daemon_set(cluster, flags):
            yield


@contextmanager
def _daemon_set(cluster, flags):
    """Runs the DaemonSet on the real kubelet. This Python stands in for its image and NVIDIA's runtime."""
    runtime = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "handler": "nvidia"}
    cluster.kubectl("apply", "-f", "-", input=json.dumps(runtime | {"metadata": {"name": "nvidia"}}))
    install(cluster)
    # A copy, since the guest caches the host's files and may be older than the last edit.
    source = f"source-{os.urandom(4).hex()}"
    shutil.copytree(Path(tachograph.__file__).parent, cluster.shared / source / "tachograph")
    env = {"PYTHONPATH": f"/mnt/{source}", "LD_LIBRARY_PATH": "/mnt", "FAKE_NVML": "/mnt/nvml-state"}
    folders = sorted({"/mnt", sys.prefix, sys.base_prefix, os.path.dirname(nvidia_cdi.LIBRARY)})
    named = {f"rig-{number}": folder for number, folder in enumerate(folders)}
    container = {
        "name": "agent",
        "image": images.PYTHON,
        "imagePullPolicy": "Never",
        "command": [TACHO, "agent", *flags],
        "env": [{"name": name, "value": value} for name, value in env.items()],
        "volumeMounts": [{"name": name, "mountPath": path, "readOnly": True} for name, path in named.items()],
    }
    volumes = [{"name": name, "hostPath": {"path": path}} for name, path in named.items()]
    patch = {"spec": {"template": {"spec": {"containers": [container], "volumes": volumes}}}}
    cluster.kubectl("patch", "daemonset", "--namespace", *ACCOUNT, "--patch", json.dumps(patch))

    def label(value):
        labels = {f"{PREFIX}/share-gpus": value}
        cluster.api.patch(f"/api/v1/nodes/{kubelet.NODE}", {"metadata": {"labels": labels}})

    label("true")
    try:
        cluster.until(lambda: len(slices_of(cluster, kubelet.NODE)) == kubelet.GPUS, 600)
        yield
    finally:
        print(cluster.kubectl("get", "events", "--namespace", ACCOUNT[0]))  # shown if the test fails
        label(None)
        cluster.until(lambda: not pods(cluster))


def pods(cluster):
    return cluster.api.get(f"/api/v1/namespaces/{ACCOUNT[0]}/pods")["items"]


def refusal(api, path, body):
    try:
        api.create(path, body, dryRun="All")
    except ApiError as error:
        return str(error)
    return ""


def foreign_slice(node, driver):
    pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": driver, "nodeName": node, "pool": pool, "devices": [{"name": "other"}]}
    return {"metadata": {"generateName": "foreign-"}, "spec": spec}


def slices_of(cluster, node):
    """By the UUID of each one's GPU."""
    found = cluster.api.get(SLICES, fieldSelector=f"spec.nodeName={node},spec.driver={DRIVER}")["items"]
    return {
        one["spec"]["devices"][0].get("attributes", {}).get("uuid", {}).get("string"): one
        for one in found
        if one["spec"].get("devices")
    }


def create_pod(cluster, namespace, name, claim, node=None, **container):
    """`claim` is a template's spec, or the name of a claim that exists."""
    source = {"resourceClaimName": claim}
    if not isinstance(claim, str):
        templates = f"/apis/{RESOURCE_API}/namespaces/{namespace}/resourceclaimtemplates"
        cluster.api.create(templates, {"metadata": {"name": name}, "spec": claim})
        source = {"resourceClaimTemplateName": name}
    spec = {
        "restartPolicy": "Never",
        "nodeSelector": node and {"kubernetes.io/hostname": node},
        "resourceClaims": [{"name": "gpu", **source}],
        "containers": [
            {"name": "main", "image": images.PYTHON, "resources": {"claims": [{"name": "gpu"}]}, **container}
        ],
    }
    return cluster.api.create(
        f"/api/v1/namespaces/{namespace}/pods", {"metadata": {"name": name}, "spec": spec}
    )


def claim_of(cluster, namespace, pod):
    """The pod's claim, once the scheduler has allocated it."""
    for claim in cluster.api.get(f"/apis/{RESOURCE_API}/namespaces/{namespace}/resourceclaims")["items"]:
        if any(user["name"] == pod for user in claim.get("status", {}).get("reservedFor", ())):
            return claim
    return None


@contextmanager
def node(cluster, nvml_library, gpus=2):
    # Not pytest's folder, whose path is too long for a socket.
    with cluster.node() as name, tempfile.TemporaryDirectory() as folder, ExitStack() as cleanup:
        yield Node(cluster, name, Path(folder), nvml_library, gpus, cleanup)


class Node:
    def __init__(self, cluster, name, folder, nvml_library, gpus, cleanup):
        self.cluster = cluster
        self.name = name
        self.folder = folder
        self.cdi = folder / "cdi"
        for inner in ("plugins", "plugins_registry", "cdi"):
            (folder / inner).mkdir()
        (folder / "log").touch()
        nvidia_cdi.write(self.cdi / "nvidia.yaml", gpus)
        self.driver = nvml.Driver(nvml_library, folder / "nvml-state")
        self.driver.set(count=gpus)
        self.kubeconfig = cluster.kubeconfig_of(*ACCOUNT, node=name)
        self.env = os.environ | self.driver.env | {"NODE_NAME": name, "KUBECONFIG": str(self.kubeconfig)}
        self._cleanup = cleanup

    def launch(self, *flags):
        places = ("--kubelet-folder", self.folder, "--cdi-folder", self.cdi)
        with (self.folder / "log").open("a") as log:
            command = [TACHO, "agent", *places, "--interval", "500ms", *flags]
            process = subprocess.Popen(command, env=self.env, stdin=subprocess.DEVNULL, stderr=log)
        self._cleanup.enter_context(process)
        self._cleanup.callback(process.kill)
        return process

    def start(self, *flags, offering=2):
        process = self.launch(*flags)
        until(lambda: process.poll() is not None or len(self.slices()) == offering)
        assert process.poll() is None, self.log
        return process

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def slices(self):
        return slices_of(self.cluster, self.name)

    def writes(self):
        """The verbs with which this node's agents have changed the cluster."""
        return [
            request["verb"]
            for request in self.cluster.requests()
            if request["user"].get("extra", {}).get("authentication.kubernetes.io/node-name") == [self.name]
            and request["verb"] not in ("get", "list", "watch")
            and request["responseStatus"]["code"] < 300
        ]

    def schedule(self, namespace, pod, claim, **container):
        create_pod(self.cluster, namespace, pod, claim, self.name, **container)
        return until(lambda: claim_of(self.cluster, namespace, pod))

    def prepare(self, *claims):
        """Asks as kubelet does, and gives each claim's outcome."""
        return self._ask_about("NodePrepareResources", "Prepared", claims)

    def unprepare(self, *claims):
        return self._ask_about("NodeUnprepareResources", "Unprepared", claims)

    def register(self, **status):
        socket = self.folder / "plugins_registry" / f"{DRIVER}-reg.sock"
        _call(socket, f"/{plugin.REGISTRATION}/NotifyRegistrationStatus", message("Registration")(**status))

    def edits(self, device):
        """What our CDI files add for a device that `prepare` gave."""
        specs = [json.loads(path.read_text()) for path in self.cdi.glob("*.json")]
        found = {f"{spec['kind']}={one['name']}": one for spec in specs for one in spec["devices"]}
        edits = found[device.cdi_ids[-1]]["containerEdits"]
        return edits | {"env": dict(setting.split("=", 1) for setting in edits["env"])}

    def _ask_about(self, method, answer, claims):
        names = [{key: claim["metadata"][key] for key in ("namespace", "name", "uid")} for claim in claims]
        socket = plugin.own_folder(self.folder) / "dra.sock"
        reply = _call(socket, f"/{plugin.DRA}/{method}", message("Claims")(claims=names))
        outcomes = {pair.uid: pair.outcome for pair in message(answer).FromString(reply).claims}
        return [outcomes[name["uid"]] for name in names]


def _call(socket, method, request):
    with grpc.insecure_channel(f"unix://{socket}") as channel:
        return channel.unary_unary(method)(
            request.SerializeToString(), timeout=TIMEOUT_SECONDS, wait_for_ready=True
        )
