"""A node of the real control plane, whose stand-in for kubelet runs each container as a process of this host.

It sets no limits and pulls no images. The API server reaches it as it would kubelet, for logs and `exec`.
"""

import base64
import hashlib
import os
import re
import select
import signal
import ssl
import struct
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from websocket import ABNF, frame_buffer

from tachograph.cluster.api import ApiError
from tachograph.targets.kubernetes import status
from tests.rigs.control_plane import ADDRESS, until

_ENTER = 'echo "$0" >/proc/sys/kernel/hostname; mount --bind "$1" /etc/hosts; shift; exec "$@"'


@contextmanager
def running(cluster, namespace, folder, path):
    """`path` is the PATH of every image."""
    with (
        cluster.node({"tests/namespace": namespace}) as name,
        ThreadingHTTPServer((ADDRESS, 0), _Handler) as server,
    ):
        node = server.node = HostNode(cluster, namespace, name, folder, path)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(*(cluster.folder / "certs" / f"apiserver.{kind}" for kind in ("crt", "key")))
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        addresses = [{"type": "InternalIP", "address": ADDRESS}]
        reach = {"addresses": addresses, "daemonEndpoints": {"kubeletEndpoint": {"Port": server.server_port}}}
        cluster.api.patch(f"/api/v1/nodes/{name}/status", {"status": reach})
        _start(server.serve_forever, 0.05)
        syncing = _start(node.sync)
        try:
            yield node
        finally:
            node.is_closed = True
            syncing.join()
            server.shutdown()
            for pod in node.pods.values():
                for process in pod.processes:
                    kill_tree(process)


def _start(work, *arguments):
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread


def container_status(name, **state):
    return {"name": name, "state": state, "image": "", "imageID": "", "ready": False, "restartCount": 0}


def kill_tree(process):
    """All at once, as the kernel kills a group."""
    pids = [process.pid] if process.poll() is None else []
    for pid in pids:
        with suppress(OSError):
            os.kill(pid, signal.SIGSTOP)
            for children in Path(f"/proc/{pid}/task").glob("*/children"):
                pids += map(int, children.read_text().split())
    for pid in reversed(pids):
        with suppress(OSError):
            os.kill(pid, signal.SIGKILL)
    process.wait()


class HostNode:
    def __init__(self, cluster, namespace, name, folder, path):
        self.api, self.name, self.folder, self.path = cluster.api, name, folder, path
        self.objects = f"/api/v1/namespaces/{namespace}"
        self.pods = {}
        self.is_closed = False
        self.cuts_after = []  # for each of the next `exec`s, the bytes after which its connection drops

    def pod(self, rank=0):
        return until(lambda: next((pod for pod in list(self.pods.values()) if pod.rank == rank), None))

    def sync(self):
        while not self.is_closed:
            with suppress(ApiError):
                listing = self.api.get(f"{self.objects}/pods", fieldSelector=f"spec.nodeName={self.name}")
                for found in listing["items"]:
                    name = found["metadata"]["name"]
                    self.pods[name] = self.pods.get(name) or Pod(self, found)
                    self.pods[name].step(found)
            time.sleep(0.1)


class Pod:
    def __init__(self, node, found):
        self.node, self.spec, self.name = node, found["spec"], found["metadata"]["name"]
        self.rank = status.rank_of(found)
        self.root = node.folder / self.name
        self.logs, self.processes, self.readers = {}, [], {}
        self.sidecar = self.main = self.reported = None
        self.was_oom_killed = False
        self.signalled = set()
        self._mount()
        for container in self.spec.get("initContainers", ()):
            self.sidecar = self._run(container)
            # Kubelet takes a second between containers, which is ample for Python to get that far.
            until(lambda: (self.root / "bundle.lock").exists())
        self.main = self._run(self.spec["containers"][0])

    def oom_kill(self):
        self.was_oom_killed = True
        kill_tree(self.main)

    def rotate_log(self):
        self.logs["tacho"] = []

    def step(self, found):
        is_deleted = "deletionTimestamp" in found["metadata"]
        due = self.sidecar if self.main.poll() is not None else self.main if is_deleted else None
        if len(self.spec["containers"]) > 1 and not is_deleted:  # the others never end
            due = None
        if due and due not in self.signalled:
            self.signalled.add(due)
            due.terminate()
        has_ended = not any(reader.is_alive() for reader in self.readers.values())
        has_ended &= all(process.poll() is not None for process in (self.main, self.sidecar) if process)
        report = {
            "phase": "Running" if not has_ended else "Failed" if self.main.returncode else "Succeeded",
            "containerStatuses": [self._status(self.spec["containers"][0], self.main)],
            "initContainerStatuses": [
                self._status(it, self.sidecar) for it in self.spec.get("initContainers", ())
            ],
        }
        path = f"{self.node.objects}/pods/{self.name}"
        if report != self.reported:
            self.node.api.patch(f"{path}/status", {"status": report})
            self.reported = report
        if has_ended and is_deleted:
            self.node.api.delete(path, gracePeriodSeconds=0)

    def spawn(self, container, words, **streams):
        known = {"status.podIP": f"127.0.1.{self.rank + 1}"}
        env = {"PATH": self.node.path, "HOME": str(self.root)} | {
            it["name"]: it.get("value") or known.get(it["valueFrom"]["fieldRef"]["fieldPath"], str(self.rank))
            for it in container.get("env", ())
        }
        words = [str(self.root) if word == "/tacho" else word for word in words]
        entering = ["unshare", "--uts", "--mount", "sh", "-ec", _ENTER, self.spec.get("hostname", "pod")]
        process = subprocess.Popen(
            [*entering, self.node.folder / "hosts", *words],
            env=env,
            cwd="/",
            start_new_session=True,
            **streams,
        )
        self.processes.append(process)
        return process

    def _run(self, container):
        words = [
            re.sub(r"\$\$|\$\(\w+\)", "$", word) for word in container["command"] + container.get("args", [])
        ]
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process, name = self.spawn(container, words, **streams), container["name"]
        self.logs[name] = []

        def read(stream):
            with stream:
                for line in stream:
                    self.logs[name].append((time.time(), line))

        _start(read, process.stderr)
        self.readers[name] = _start(read, process.stdout)
        return process

    def _mount(self):
        (self.root / "sent").mkdir(parents=True)
        with (self.node.folder / "hosts").open("a") as hosts:
            print(
                f"127.0.1.{self.rank + 1} {self.spec.get('hostname')}.{self.spec.get('subdomain')}",
                file=hosts,
            )
        for volume in self.spec["volumes"]:
            for source in volume["projected"]["sources"] if volume["name"] == "tacho-sent" else ():
                secret = self.node.api.get(f"{self.node.objects}/secrets/{source['secret']['name']}")
                for file, data in secret["data"].items():
                    (self.root / "sent" / file).write_bytes(base64.b64decode(data))
            if volume["name"] == "tacho-claim":
                (self.node.folder / "claim").mkdir(exist_ok=True)
                (self.root / "claim").symlink_to(self.node.folder / "claim")

    def _status(self, container, process):
        state = {"running": {}, "terminated": None}
        if (code := process.poll()) is not None:
            failure = "OOMKilled" if self.was_oom_killed and process is self.main else "Error"
            reason = failure if code else "Completed"
            state = {
                "running": None,
                "terminated": {"exitCode": code if code >= 0 else 128 - code, "reason": reason},
            }
        return container_status(container["name"], **state)


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        url = urlsplit(self.path)
        _, verb, _, name, container = url.path.split("/")
        with suppress(OSError):
            getattr(self, f"_{verb.lower()}")(self.server.node.pods[name], container, parse_qs(url.query))

    def _containerlogs(self, pod, container, query):
        self.send_response(200)
        self.end_headers()
        since, log, sent = status.unix_time(query.get("sinceTime", [None])[0]) or 0, None, 0
        while True:
            goes_on = query.get("follow") == ["true"] and pod.readers[container].is_alive()
            log, sent = pod.logs[container], sent if log is pod.logs[container] else 0
            news = log[sent:]
            self.wfile.write(b"".join(line for written, line in news if written >= since))
            sent += len(news)
            if not goes_on or self.server.node.is_closed:
                return
            time.sleep(0.05)

    def _exec(self, pod, container, query):
        proof = hashlib.sha1(
            f"{self.headers['Sec-WebSocket-Key']}258EAFA5-E914-47DA-95CA-C5AB0DC85B11".encode()
        )
        self.wfile.write(
            b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
            b"Sec-WebSocket-Protocol: v4.channel.k8s.io\r\nSec-WebSocket-Accept: %s\r\n\r\n"
            % base64.b64encode(proof.digest())
        )
        (spec,) = (
            it
            for it in pod.spec["containers"] + pod.spec.get("initContainers", [])
            if it["name"] == container
        )
        process = pod.spawn(spec, query["command"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)

        def receive(size):
            if data := self.connection.recv(size):
                return data
            raise ConnectionResetError

        # One thread, since a TLS socket cannot be shared.
        frames = frame_buffer(receive, skip_utf8_validation=True)
        room = pod.node.cuts_after.pop() if pod.node.cuts_after else float("inf")
        with process:
            while room > 0:
                ready = (
                    [self.connection]
                    if self.connection.pending()
                    else select.select([self.connection, process.stdout], [], [])[0]
                )
                if process.stdout in ready:
                    if not (data := process.stdout.read(60000)):
                        return
                    self.wfile.write(struct.pack("!BBHB", 0x82, 126, len(data) + 1, 1) + data)
                    room -= len(data)
                elif (frame := frames.recv_frame()).opcode == ABNF.OPCODE_CLOSE:
                    return
                else:
                    process.stdin.write(frame.data[1:])
