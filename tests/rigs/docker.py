"""A real dockerd with no network, whose cgroups are beneath this process's own."""

import json
import os
import re
import subprocess
import tarfile
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

from tests import needs
from tests.rigs.command import until
from tests.rigs.confinement import need_v1
from tests.rigs.portable import SYSTEM_PYTHON

IMAGE = "test/python:1"
LIBDL = Path("/lib", f"{os.uname().machine}-linux-gnu", "libdl.so.2")


@contextmanager
def daemon():
    """Gives the command prefix of a client."""
    need_v1()
    dockerd, client = needs.program("dockerd"), needs.program("docker")
    if int(Path("/proc/sys/kernel/keys/root_maxkeys").read_text()) < 1_000_000:
        needs.missing("kernel.keys.root_maxkeys of 1000000, which dockerd would otherwise set on the host")
    cgroup = f"test-docker-{os.urandom(4).hex()}"
    with tempfile.TemporaryDirectory() as folder, open(f"{folder}/log", "w") as log:
        Path(folder, "daemon.json").write_text(json.dumps({"deprecated-key-path": f"{folder}/key.json"}))
        address = f"unix://{folder}/socket"
        server = subprocess.Popen(
            [
                *(
                    "unshare",
                    "--net",
                    "--mount",
                    "sh",
                    "-ec",
                    'mount -t tmpfs run /run; exec "$@"',
                    "dockerd",
                ),
                *(dockerd, "--config-file", f"{folder}/daemon.json", "--host", address),
                *("--data-root", f"{folder}/data", "--pidfile", f"{folder}/pid"),
                *("--bridge=none", "--iptables=false", "--ip-forward=false", "--ip-masq=false"),
                # A relative parent is taken as beneath the caller's own cgroup.
                *("--cgroup-parent", cgroup, "--exec-opt", "native.cgroupdriver=cgroupfs"),
            ],
            stdout=log,
            stderr=log,
        )
        docker = [client, "--host", address]
        try:
            until(lambda: subprocess.run([*docker, "info"], capture_output=True).returncode == 0)
            subprocess.run([*docker, "import", python_image(folder), IMAGE], check=True, capture_output=True)
            yield docker
        finally:
            server.terminate()
            server.wait()
            _remove_cgroups(cgroup)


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
