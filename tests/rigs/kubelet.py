"""A cluster with one real node: kubelet and containerd in the guest, with CDI, a pod network and cluster DNS.

The emulated guest is costly, so a machine has only one. `python -m tests.rigs.kubelet` keeps it up until
Ctrl-C, and test runs then share it instead of booting their own.
"""

import fcntl
import json
import shlex
import shutil
import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from tachograph.cluster.api import ApiError
from tests.helpers.command import until
from tests.rigs import control_plane, guest, images, nvidia_cdi, nvml
from tests.rigs.network import Network

NODE = "guest"
GPUS = 2
_RIGS = guest.KERNEL.parent
_HOST, _GUEST, _PODS = "10.77.0.1", "10.77.0.2", "10.88.0.0/16"
_SHELL_PORT = 2222
_MEMORY_MIB = 3072
_BOOT_SECONDS = 600


@contextmanager
def running():
    """The cluster that is already up, or else a new one."""
    control_plane.program("kubelet")
    note = _RIGS / "kubelet-running.json"
    with open(_RIGS / "kubelet.lock", "w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            until(note.exists, _BOOT_SECONDS)
            folder, network = json.loads(note.read_text())
        else:
            note.unlink(missing_ok=True)
            with control_plane.running() as plane:
                cluster = Cluster(plane.folder, plane.network)
                with cluster.entered():
                    cluster.boot_node(plane)
                note.with_suffix(".draft").write_text(json.dumps([str(plane.folder), plane.network.path]))
                note.with_suffix(".draft").replace(note)
                try:
                    yield cluster
                finally:
                    note.unlink()
            return
    yield Cluster(Path(folder), Network(network))


class Cluster(control_plane.ControlPlane):
    def __init__(self, folder, network):
        super().__init__(folder, network)
        self.shared = folder / "shared"  # the guest's /mnt
        self.shared.mkdir(exist_ok=True)
        self.driver = nvml.Driver(self.shared, self.shared / "nvml-state")

    def shell(self, script, seconds=120):
        """Runs bash as the guest's root, and returns what it printed."""
        with socket.create_connection((_GUEST, _SHELL_PORT), seconds) as connection:
            line = f"bash -ec {shlex.quote(script)} </dev/null 2>&1; printf '\\n%s' $?; exit\n"
            connection.sendall(line.encode())
            output, _, status = connection.makefile(errors="replace").read().rpartition("\n")
        assert status == "0", output
        return output

    def pod_log(self, namespace, pod, **query):
        with self.api.stream(f"/api/v1/namespaces/{namespace}/pods/{pod}/log", 60, **query) as log:
            return log.data.decode()

    def until(self, condition, seconds=240):
        """As `command.until`, at a pace that leaves the processor to the guest."""
        return until(lambda: condition() or time.sleep(0.5), seconds)

    def restart_kubelet(self):
        before = self.shell("cat /run/kubelet.pid")
        self.shell(f"kill {before}")
        self.until(lambda: self.shell("cat /run/kubelet.pid") != before and self._is_serving())

    def _is_serving(self):
        with suppress(ApiError), self.api.stream(f"/api/v1/nodes/{NODE}/proxy/healthz", 10):
            return True
        return False

    def boot_node(self, plane):
        for command in (
            "tuntap add guest mode tap",
            f"address add {_HOST}/24 dev guest",
            "link set guest up",
            f"route add {_PODS} via {_GUEST}",
        ):
            subprocess.run(["ip", *command.split()], check=True)
        self._fill_shared_folder()
        plane.start("qemu", self._qemu())
        zone = f"kubernetes cluster.local {{\nkubeconfig {self.kubeconfig} rig\n}}"
        # Names outside the cluster do not exist.
        rest = "template ANY ANY {\nrcode NXDOMAIN\n}"
        (self.folder / "Corefile").write_text(f"cluster.local {{\n{zone}\n}}\n. {{\n{rest}\n}}\n")
        plane.start("coredns", [control_plane.program("coredns")])

        def is_ready():
            assert plane.is_running("qemu"), plane.log("qemu") + (self.shared / "transcript").read_text()
            nodes = self.api.get("/api/v1/nodes")["items"]
            conditions = [condition for node in nodes for condition in node["status"].get("conditions", ())]
            return any((found["type"], found["status"]) == ("Ready", "True") for found in conditions)

        self.until(is_ready, _BOOT_SECONDS)
        # The controller that would remove the not-ready taint would also evict pods from a slow guest.
        self.api.patch(f"/api/v1/nodes/{NODE}", {"spec": {"taints": None}})

    def _fill_shared_folder(self):
        images.write(self.shared / "images.tar")
        nvml.build(self.shared)
        self.driver.set(count=GPUS)
        nvidia_cdi.write(self.shared / "nvidia.yaml", GPUS, "/mnt/libnvidia-ml.so.1", "/mnt/nvml-state")
        shutil.copy(self.folder / "certs" / "apiserver.crt", self.shared)
        kubeconfig = self.kubeconfig.read_text().replace(f"{self.folder}/certs", "/mnt")
        (self.shared / "kubeconfig").write_text(kubeconfig)

    def _qemu(self):
        settings = {
            "RIGS": _RIGS,
            "NODE": NODE,
            "HOST": _HOST,
            "GUEST": _GUEST,
            "PODS": _PODS,
            "DNS": control_plane.ADDRESS,
            "PAUSE": images.PAUSE,
            "SHELL_PORT": _SHELL_PORT,
        }
        header = "".join(f"{name}={shlex.quote(str(value))}\n" for name, value in settings.items())
        script = header + Path(__file__).with_name("kubelet-guest.sh").read_text()
        nic = "tap,ifname=guest,script=no,downscript=no,model=virtio-net-pci"
        (self.shared / "transcript").touch()
        return [*guest.command(script, self.shared, _MEMORY_MIB, nic), "-smp", "2"]


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), running() as up:
        kubectl = f"{control_plane.PROGRAMS}/kubectl --kubeconfig {up.kubeconfig}"
        print(f"nsenter --net={up.network.path} {kubectl}", flush=True)
        signal.pause()
