"""A real Kubernetes control plane, with RBAC and Pod Security admission, in a network of its own."""

import json
import os
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path

from tachograph.cluster.api import Api, ApiError
from tests.helpers import command, needs
from tests.rigs.network import Network

PROGRAMS = needs.RIGS / "kubernetes" / "bin"
# The address of the `kubernetes` Service, so that pods reach the server with no kube-proxy.
ADDRESS = "10.96.0.1"
TIMEOUT_SECONDS = 200  # each step passes through several programs on a busy machine
_CLIENTS = ("kube-scheduler", "kube-controller-manager")
_CONTROLLERS = (
    "daemonset,endpointslice,garbagecollector,job,namespace,podgc,resource-claim-controller,resourcequota,"
    "root-ca-cert-publisher,serviceaccount,ttl-after-finished,clusterrole-aggregation,"
    "persistentvolume-binder,pvc-protection,pv-protection"
)


def until(condition, seconds=TIMEOUT_SECONDS):
    """As `command.until`, at a pace that leaves the processor to the servers."""
    return command.until(lambda: condition() or time.sleep(0.1), seconds)


def program(name):
    return needs.program(str(PROGRAMS / name))


@contextmanager
def running(consumable_capacity=True, only_api=False):
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="control-plane-")))
        plane = ControlPlane(folder, Network())
        cleanup.callback(plane.stop_all)
        with plane.entered():
            plane.boot(consumable_capacity, only_api)
        yield plane


class ControlPlane:
    """It can be reached only inside `entered()`."""

    def __init__(self, folder, network):
        self.folder = folder
        self.network = network
        self.kubeconfig = folder / "admin.kubeconfig"
        self._commands = {}
        self._servers = {}

    @cached_property
    def api(self):
        """As the administrator."""
        return Api.from_kubeconfig(str(self.kubeconfig))

    @contextmanager
    def entered(self):
        """Moves this thread into the cluster's network, and so the threads and processes that it starts."""
        with self.network.entered():
            yield self

    def kubectl(self, *arguments, input=None):
        options = ("--kubeconfig", self.kubeconfig, "--cache-dir", self.folder / "kubectl")
        done = subprocess.run(
            [program("kubectl"), *options, *arguments], input=input or "", capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    @contextmanager
    def namespace(self, pod_security=None):
        labels = {"pod-security.kubernetes.io/enforce": pod_security} if pod_security else {}
        made = self.api.create(
            "/api/v1/namespaces", {"metadata": {"generateName": "test-", "labels": labels}}
        )
        name = made["metadata"]["name"]
        until(lambda: self.api.get(f"/api/v1/namespaces/{name}/serviceaccounts")["items"])
        try:
            yield name
        finally:
            self.api.delete(f"/api/v1/namespaces/{name}")
            # With no kubelet to confirm it, only a forced deletion ends a bound pod.
            self.api.delete(f"/api/v1/namespaces/{name}/pods", gracePeriodSeconds=0)

    @contextmanager
    def node(self, labels=None, resources=None):
        """A node with no kubelet: pods are bound to it, and stay Pending."""
        room = {"cpu": "64", "memory": "512Gi", "pods": "110"} | (resources or {})
        name = f"node-{os.urandom(4).hex()}"
        status = {"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]}
        metadata = {"name": name, "labels": {"kubernetes.io/hostname": name} | (labels or {})}
        self.api.create("/api/v1/nodes", {"metadata": metadata, "status": status})
        self.api.patch(f"/api/v1/nodes/{name}", {"spec": {"taints": None}})
        try:
            yield name
        finally:
            with suppress(ApiError):
                self.api.delete(f"/api/v1/nodes/{name}")

    def user(self, namespace, rules):
        """The kubeconfig of a new service account, which has only these RBAC rules in this namespace."""
        name = f"user-{os.urandom(4).hex()}"
        metadata = {"metadata": {"name": name}}
        rbac = f"/apis/rbac.authorization.k8s.io/v1/namespaces/{namespace}"
        self.api.create(f"/api/v1/namespaces/{namespace}/serviceaccounts", metadata)
        self.api.create(f"{rbac}/roles", metadata | {"rules": rules})
        subject = {"kind": "ServiceAccount", "name": name, "namespace": namespace}
        binding = {"subjects": [subject], "roleRef": {"kind": "Role", "name": name}}
        self.api.create(f"{rbac}/rolebindings", metadata | binding)
        kubeconfig = self.kubeconfig_of(namespace, name)
        # The authorizer learns of a binding a moment after it is stored.
        api = Api.from_kubeconfig(str(kubeconfig))
        reviews, review = "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews", {"namespace": namespace}
        until(
            lambda: all(
                rule in api.create(reviews, {"spec": review})["status"]["resourceRules"] for rule in rules
            )
        )
        return kubeconfig

    def kubeconfig_of(self, namespace, account, node=None):
        """With a node, the token names it, as that of a pod on the node does."""
        spec = {"boundObjectRef": {"apiVersion": "v1", "kind": "Node", "name": node}} if node else {}
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token"
        token = self.api.create(path, {"spec": spec})["status"]["token"]
        return self._write_kubeconfig(self.folder / f"{os.urandom(8).hex()}.kubeconfig", token, namespace)

    def requests(self):
        """The audit log of what service accounts have asked."""
        lines = (self.folder / "audit.log").read_text().split("\n")[:-1]
        return [json.loads(line) for line in lines]

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def pid(self, name):
        return self._servers[name].pid

    def is_running(self, name):
        return self._servers[name].poll() is None

    @contextmanager
    def outage(self):
        """Kills the API server, and starts it again afterwards."""
        # Left running, they would back off for up to a minute, at the cost of the next test.
        clients = [name for name in _CLIENTS if name in self._servers]
        for name in ("kube-apiserver", *clients):
            self._stop(name)
        try:
            yield
        finally:
            self.start("kube-apiserver", self._commands["kube-apiserver"])
            until(self._is_ready)
            for name in clients:
                self.start(name, self._commands[name])

    def start(self, name, words):
        self._commands[name] = words
        with (self.folder / f"{name}.log").open("a") as log:
            self._servers[name] = subprocess.Popen(
                ["setpriv", "--pdeathsig", "KILL", *words],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.folder,
                start_new_session=True,
            )

    def stop_all(self):
        for name in reversed(self._servers):
            self._stop(name)

    def boot(self, consumable_capacity, only_api):
        subprocess.run(["ip", "address", "add", f"{ADDRESS}/32", "dev", "lo"], check=True)
        token = os.urandom(16).hex()
        (self.folder / "tokens").write_text(f"{token},admin,admin,system:masters\n")
        self._write_kubeconfig(self.kubeconfig, token, "default")
        key = ["ecparam", "-name", "prime256v1", "-genkey", "-noout", "-out", "accounts.key"]
        subprocess.run([needs.program("openssl"), *key], cwd=self.folder, check=True)
        rules = [{"level": "Metadata", "userGroups": ["system:serviceaccounts"]}]
        policy = {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"]}
        (self.folder / "audit.json").write_text(json.dumps(policy | {"rules": rules}))
        gate = f"--feature-gates=DRAConsumableCapacity={consumable_capacity}"
        self.start("etcd", [program("etcd"), "--data-dir=etcd", "--unsafe-no-fsync"])
        self.start("kube-apiserver", [program("kube-apiserver"), gate, *_API_SERVER_FLAGS])
        until(self._is_ready)
        if only_api:
            return
        client = (gate, f"--kubeconfig={self.kubeconfig}", "--leader-elect=false", "--secure-port=0")
        self.start("kube-scheduler", [program("kube-scheduler"), *client])
        controllers = (
            f"--controllers={_CONTROLLERS}",
            "--root-ca-file=certs/apiserver.crt",
            "--kube-api-qps=200",
        )
        self.start("kube-controller-manager", [program("kube-controller-manager"), *client, *controllers])
        until(lambda: self.api.get("/api/v1/namespaces/default/serviceaccounts")["items"])

    def _is_ready(self):
        assert self.is_running("kube-apiserver"), self.log("kube-apiserver")[-3000:]
        if not (self.folder / "certs" / "apiserver.key").exists():  # it is written after the certificate
            return False
        with suppress(ApiError), self.api.stream("/readyz", 5):
            return True
        return False

    def _stop(self, name):
        self._servers[name].kill()
        self._servers[name].wait()

    def _write_kubeconfig(self, path, token, namespace):
        cluster = {
            "server": f"https://{ADDRESS}",
            "certificate-authority": f"{self.folder}/certs/apiserver.crt",
        }
        context = {"cluster": "rig", "user": "rig", "namespace": namespace}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "rig",
            "clusters": [{"name": "rig", "cluster": cluster}],
            "users": [{"name": "rig", "user": {"token": token}}],
            "contexts": [{"name": "rig", "context": context}],
        }
        path.write_text(json.dumps(config))
        return path


_API_SERVER_FLAGS = (
    "--etcd-servers=http://127.0.0.1:2379",
    *(f"--bind-address={ADDRESS}", f"--advertise-address={ADDRESS}", "--secure-port=443", "--cert-dir=certs"),
    *("--service-cluster-ip-range=10.96.0.0/24", "--endpoint-reconciler-type=none"),
    *("--token-auth-file=tokens", "--authorization-mode=RBAC", "--allow-privileged"),
    "--service-account-issuer=https://kubernetes.default.svc",
    *("--service-account-key-file=accounts.key", "--service-account-signing-key-file=accounts.key"),
    *("--audit-policy-file=audit.json", "--audit-log-path=audit.log"),
    "--kubelet-preferred-address-types=InternalIP",
)
