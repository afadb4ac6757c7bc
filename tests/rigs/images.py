"""The container images of the kubelet rig, in the format of `docker save`."""

import hashlib
import io
import json
import tarfile
from pathlib import Path

from tests.helpers import needs
from tests.rigs import docker

PYTHON = "test/python:1"
PAUSE = "test/pause:1"
_TOOLS = ("cat", "cp", "df", "env", "id", "ls", "mkdir", "mv", "rm", "sleep", "tail", "tar", "true")


def write(path):
    python, tools = Path(docker.python_image(path.parent)).read_bytes(), _tools()
    with tarfile.open(path, "w") as archive:
        manifest = [
            _image(archive, PYTHON, [python, tools], Env=["PATH=/usr/bin:/bin"]),
            _image(archive, PAUSE, [tools], Entrypoint=["/bin/sleep", "2147483647"]),
        ]
        _add(archive, json.dumps(manifest).encode(), "manifest.json")


def _tools():
    layer = io.BytesIO()
    with tarfile.open(fileobj=layer, mode="w") as archive:
        archive.add(needs.program("busybox"), "bin/busybox")
        for tool in _TOOLS:
            link = tarfile.TarInfo(f"bin/{tool}")
            link.type, link.linkname = tarfile.SYMTYPE, "busybox"
            archive.addfile(link)
    return layer.getvalue()


def _image(archive, name, layers, **settings):
    digests = [_add(archive, layer) for layer in layers]
    root = {"type": "layers", "diff_ids": [f"sha256:{digest}" for digest in digests]}
    config = {"architecture": "amd64", "os": "linux", "config": settings, "rootfs": root}
    return {"Config": _add(archive, json.dumps(config).encode()), "RepoTags": [name], "Layers": digests}


def _add(archive, content, name=None):
    entry = tarfile.TarInfo(name or hashlib.sha256(content).hexdigest())
    entry.size = len(content)
    archive.addfile(entry, io.BytesIO(content))
    return entry.name
