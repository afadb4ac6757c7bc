"""Container-like limits on cgroup v1, beneath this process's own cgroups."""

import os
import shlex
import signal
import sysconfig
from contextlib import suppress
from pathlib import Path

from tachograph.common.units import parse_size
from tachograph.system import cgroups
from tests.helpers import needs
from tests.helpers.command import until

# A container's view: its own pids, and so no kernel log that it could match them to.
OWN_PIDS = ["unshare", "--pid", "--fork", "--mount-proc"]


class Prefix(list):
    """A command prefix, and the cgroup folder that it enters for each controller."""

    folders: dict


def need_v1():
    needs.root()
    own = cgroups.locate()
    if any(name not in own or own[name].version != 1 for name in cgroups.CONTROLLERS):
        needs.missing("cgroup v1")
    return own


def confine(cleanup, scratch_parent, memory=None, cpus=None, pids=None, shm=None, scratch=None, nofile=None):
    own, name = need_v1(), f"test-{os.urandom(4).hex()}"
    folders = {controller: Path(own[controller].levels[0], name) for controller in cgroups.CONTROLLERS}
    steps = []
    for folder in set(folders.values()):
        folder.mkdir()
        cleanup.callback(until, lambda folder=folder: emptied(folder))
        steps.append(f"echo $$ > {shlex.quote(str(folder))}/cgroup.procs")
    if memory:
        for path in sorted(folders["memory"].glob("memory.*limit_in_bytes")):
            if path.name in ("memory.limit_in_bytes", "memory.memsw.limit_in_bytes"):
                path.write_text(str(parse_size(memory)))
    if cpus:
        (folders["cpu"] / "cpu.cfs_quota_us").write_text(str(round(cpus * 100_000)))
        # So that its quota holds it back, and not the tests that run beside it.
        (folders["cpu"] / "cpu.shares").write_text("100000")
    if pids:
        (folders["pids"] / "pids.max").write_text(str(pids))
    if shm:
        steps.append(f"mount -t tmpfs -o size={parse_size(shm)} shm /dev/shm")
    if scratch:
        (scratch_parent / "scratch").mkdir()
        steps.append(f"export SCRATCH={shlex.quote(str(scratch_parent / 'scratch'))}")
        steps.append(f'mount -t tmpfs -o size={parse_size(scratch)} scratch "$SCRATCH"')
    if nofile:
        steps.append(f"ulimit -n {nofile}")
    prefix = Prefix(["unshare", "--mount", "sh", "-ec", "; ".join([*steps, 'exec "$@"']), "confine"])
    prefix.folders = folders
    return prefix


def cache_libraries():
    """Read from disk by a job, they are charged to it, and it may thrash for minutes before it is killed."""
    packages = Path(sysconfig.get_path("platlib"))
    for pattern in ("torch/lib/*.so*", "numpy.libs/*", "numpy/**/*.so", "pandas/_libs/**/*.so"):
        for library in packages.glob(pattern):
            with library.open("rb") as file:
                while file.read(1 << 20):
                    pass


def kill_all_in(folder):
    for pid in (folder / "cgroup.procs").read_text().split():
        with suppress(ProcessLookupError):
            os.kill(int(pid), signal.SIGKILL)


def emptied(folder):
    with suppress(OSError):
        for inner, _, _ in os.walk(folder, topdown=False):
            kill_all_in(Path(inner))
            os.rmdir(inner)
    return not folder.exists()
