"""A real dockerd in a network with only loopback, whose cgroups are beneath this process's own."""

import gzip
import hashlib
import io
import json
import os
import re
import subprocess
import tarfile
import tempfile
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tachograph.record import locks
from tests.helpers import needs
from tests.helpers.command import until
from tests.rigs import network
from tests.rigs.confinement import need_v1
from tests.rigs.portable import SYSTEM_PYTHON

IMAGE = "test/python:1"
LIBDL = Path("/lib", f"{os.uname().machine}-linux-gnu", "libdl.so.2")


# All that stands in for NVIDIA's toolkit: it notes which GPUs Docker asked it for.
_GPU_HOOK = f"""#!{SYSTEM_PYTHON}
import json, sys
spec = json.load(open(json.load(sys.stdin)["bundle"] + "/config.json"))
asked = [entry for entry in spec["process"]["env"] if entry.startswith("NVIDIA_VISIBLE_DEVICES=")]
open(spec["root"]["path"] + "/gpus-given", "w").write(asked[-1].partition("=")[2])
"""


class Daemon:
    def __init__(self, folder, client):
        self.folder = folder
        self.address = f"unix://{folder}/socket"
        self.client = client
        self.network = network.Network()

    def __call__(self, *arguments, check=True, **options):
        command = [self.client, "--host", self.address, *arguments]
        return subprocess.run(command, check=check, stdout=subprocess.PIPE, **options).stdout.decode().strip()

    def containers(self):
        """Ended or not."""
        return self("ps", "--all", "--quiet").split()

    def derive(self, *instructions, files=None):
        """A new image from IMAGE. `files` gives executables' contents by their paths."""
        container = self("create", IMAGE, "true")
        if files:
            self("cp", "-", f"{container}:/", input=archive(files))
        name = f"test/derived:{os.urandom(4).hex()}"
        self("commit", *(f"--change={instruction}" for instruction in instructions), container, name)
        self("rm", container)
        return name

    def become_context_of(self, home):
        for words in (["create", "rig", "--docker", f"host={self.address}"], ["use", "rig"]):
            subprocess.run(
                [self.client, "context", *words], env={"HOME": home}, check=True, capture_output=True
            )


def monitor_of(run):
    (lock,) = run.glob("targets/*.duty")
    return int(lock.read_text().split()[0])


def has_monitor(home):
    return any(map(locks.is_held, home.glob("runs/*/targets/*.duty")))


def archive(files):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as packed:
        for path, text in files.items():
            entry = tarfile.TarInfo(path.lstrip("/"))
            data = os.fsencode(text)
            entry.type = tarfile.DIRTYPE if path.endswith("/") else tarfile.REGTYPE
            entry.size, entry.mode = len(data), 0o755
            packed.addfile(entry, io.BytesIO(data))
    return content.getvalue()


@contextmanager
def daemon():
    need_v1()
    dockerd, client = needs.program("dockerd"), needs.program("docker")
    if int(Path("/proc/sys/kernel/keys/root_maxkeys").read_text()) < 1_000_000:
        needs.missing("kernel.keys.root_maxkeys of 1000000, which dockerd would otherwise set on the host")
    cgroup = f"test-docker-{os.urandom(4).hex()}"
    with tempfile.TemporaryDirectory() as folder, open(f"{folder}/log", "w") as log:
        Path(folder, "daemon.json").write_text(json.dumps({"deprecated-key-path": f"{folder}/key.json"}))
        hook = Path(folder, "nvidia-container-runtime-hook")
        hook.write_text(_GPU_HOOK)
        hook.chmod(0o755)
        docker = Daemon(Path(folder), client)
        command = [
            *("unshare", "--mount", "sh", "-ec", 'mount -t tmpfs run /run; exec "$@"', "dockerd"),
            *(dockerd, "--config-file", f"{folder}/daemon.json", "--host", docker.address),
            *("--data-root", f"{folder}/data", "--pidfile", f"{folder}/pid"),
            *("--bridge=none", "--iptables=false", "--ip-forward=false", "--ip-masq=false"),
            # A relative parent is taken as beneath the caller's own cgroup.
            *("--cgroup-parent", cgroup, "--exec-opt", "native.cgroupdriver=cgroupfs"),
        ]
        with docker.network.entered():
            env = {"PATH": f"{folder}:{os.environ['PATH']}"}
            server = subprocess.Popen(command, stdout=log, stderr=log, env=env)
        try:
            info = [client, "--host", docker.address, "info"]
            until(lambda: subprocess.run(info, capture_output=True).returncode == 0, 60)
            docker("import", python_image(folder), IMAGE)
            yield docker
        finally:
            server.terminate()
            server.wait()
            _remove_cgroups(cgroup)


@contextmanager
def registry(docker, layer):
    """Serves any name as an image of this one layer, except `missing`. Gives its host and port."""
    packed = gzip.compress(layer, 1)
    root = {"type": "layers", "diff_ids": [_digest(layer)]}
    config = json.dumps({"architecture": "amd64", "os": "linux", "config": {}, "rootfs": root}).encode()
    blobs = {_digest(blob): blob for blob in (packed, config)}

    def about(kind, blob):
        return {"mediaType": f"application/vnd.docker.{kind}", "size": len(blob), "digest": _digest(blob)}

    manifest = {
        "schemaVersion": 2,
        "mediaType": "application/vnd.docker.distribution.manifest.v2+json",
        "config": about("container.image.v1+json", config),
        "layers": [about("image.rootfs.diff.tar.gzip", packed)],
    }

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = blobs.get(self.path.rpartition("/")[2], json.dumps(manifest).encode())
            self.send_response(404 if "/missing/" in self.path else 200)
            self.send_header("Content-Type", manifest["mediaType"])
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with docker.network.entered():
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with server:
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def _digest(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def python_image(folder):
    """The system's Python with its libraries."""
    python = Path(needs.program(SYSTEM_PYTHON)).resolve()
    library = Path("/usr/lib", python.name)
    linked = subprocess.check_output(["ldd", python, *library.glob("lib-dynload/*.so")], text=True)
    libraries = re.findall(r"(/\S+) \(0x", linked)
    with tarfile.open(f"{folder}/image.tar", "w", dereference=True) as image:
        for path in {SYSTEM_PYTHON, "/bin/sh", str(LIBDL), *libraries}:
            image.add(path)
        image.add("/tmp", recursive=False)
        image.add(library, filter=lambda entry: None if re.search("/(test|config-)", entry.name) else entry)
    return image.name


def _remove_cgroups(name):
    for folder, _, _ in os.walk("/sys/fs/cgroup", topdown=False):
        if name in Path(folder).parts:
            with suppress(OSError):
                os.rmdir(folder)
