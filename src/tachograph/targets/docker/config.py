"""What Docker is asked to create."""

from __future__ import annotations

import json
import os
import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from tachograph.gpus.grant import Grant
from tachograph.job.spec import Job, Mount, Resources
from tachograph.record import layout
from tachograph.system import py_spy
from tachograph.targets.base import Options
from tachograph.targets.protocol import bundle, workdir

if TYPE_CHECKING:
    from tachograph.targets.docker.engine import Json

# Inside the container. The host's own paths could hide the image's, or be closed to its user.
TOP = "/tacho"
_BUNDLE, HOME, SPARE = (f"{TOP}/{name}" for name in ("bundle", "home", "spare"))
WORK = workdir.WORK_IN_CONTAINER

_LOG = {"Type": "json-file", "Config": {"max-size": "1m"}}  # the record has the output


class Image(NamedTuple):
    """An image that can run the recorder, with its settings and what its trial found."""

    id: str
    bundle: str
    python: str
    uid: int | None
    has_py_spy: bool = False
    entrypoint: Sequence[str] = ()
    workdir: str = "/"
    env: Mapping[str, str] = {}


def python_command(python: str, entry: str) -> list[str]:
    """The command for one of the bundle's entries. No setting of the image's or the job's can affect it."""
    code = f"import sys; sys.path += [{_BUNDLE!r}]\n{bundle.entry_code(entry)}"
    return [python, "-I", "-S", "-X", "utf8", "-c", code]


def run_folder(run_id: str) -> str:
    return f"{HOME}/runs/{run_id}"


def for_trial(image_id: str, python: str, bundle_folder: str) -> Json:
    source, entry = Path(__file__).with_name("trial.py").read_text(), bundle.entry_code("container_trial")
    code = f"{source}\ntrial({_BUNDLE!r}, {entry!r})"
    flags = ["-E", "-S", "-c"]  # Python 2 has no -I
    return {
        "Image": image_id,
        "Entrypoint": [python, *flags],
        "Cmd": [code],
        "WorkingDir": "/",
        "HostConfig": {"Mounts": [_bind(bundle_folder, _BUNDLE)], "NetworkMode": "none", "LogConfig": _LOG},
    }


def for_chore(image_id: str, python: str, code_and_arguments: list[str], folder: Path) -> Json:
    """A container that runs Python as root, with nothing but one folder."""
    return {
        "Image": image_id,
        "User": "0",
        "Entrypoint": [python, "-I", "-S", "-c"],
        "Cmd": code_and_arguments,
        "WorkingDir": WORK,
        "HostConfig": {"Mounts": [_bind(folder.resolve(), WORK)], "NetworkMode": "none", "LogConfig": _LOG},
    }


def for_job(
    job: Job, options: Options, image: Image, folder: Path, grant: Grant | None, has_stdin: bool
) -> Json:
    """The configuration of the job's container. `folder` is the recorder's, on the host."""
    run = folder.parents[1]
    inside = run_folder(run.name)
    mounts = [
        _bind(image.bundle, _BUNDLE, True),
        _bind(run / layout.MANIFEST, f"{inside}/{layout.MANIFEST}", True),
        _bind(folder, f"{inside}/{layout.RECORDERS}/{folder.name}"),
        *_users_mounts(job, run.parent),
    ]
    host = {"Mounts": mounts, "LogConfig": _LOG, "Init": False, **_limits(job.resources)}
    host["Tmpfs"] = {SPARE: "exec,mode=1777"}  # for the heap sampler, if the image's /tmp will not do
    if not image.has_py_spy and (program := py_spy.find(os.environ.get("PATH", ""))):
        mounts.append(_bind(program, posixpath.join(posixpath.dirname(image.python) or TOP, "py-spy"), True))
        image = image._replace(has_py_spy=True)
    if image.has_py_spy:
        host["CapAdd"] = ["SYS_PTRACE"]
    if job.resources.gpu_count:
        host["DeviceRequests"] = [_gpu_request(job.resources, grant)]
    if grant and grant.mps_pipe:
        mounts.append(_bind(grant.mps_pipe, grant.mps_pipe))
        host["IpcMode"] = "host"
    # The command and the environment go where Docker shows them, and the limits are Docker's to set.
    inner = replace(
        job,
        command=("-",),
        env={},
        target=(),
        on_finding=None,
        image=None,
        mounts=(),
        workdir=WORK,
        resources=Resources(),
    )
    settings = {
        "job": inner.as_json(),
        "options": {"run_id": run.name, "interval": options.interval, "is_followed": True},
        "recorder": folder.name,
        "entrypoint": image.entrypoint,
        "image_workdir": image.workdir,
    }
    return {
        "Image": image.id,
        "Hostname": os.uname().nodename,
        "Entrypoint": [*python_command(image.python, "container_job"), json.dumps(settings)],
        "Cmd": list(job.command),
        "Env": [f"{name}={value}" for name, value in job.environment({}).items()],
        "WorkingDir": WORK,
        "OpenStdin": has_stdin,
        "StdinOnce": has_stdin,
        "Labels": {"tachograph.run": run.name},
        "HostConfig": host,
    }


def _gpu_request(resources: Resources, grant: Grant | None) -> Json:
    """The request for the granted GPUs, or for a number of them in a dry run, which has no grant."""
    which = {"DeviceIDs": [gpu.uuid for gpu in grant.gpus]} if grant else {"Count": resources.gpu_count}
    return {"Capabilities": [["gpu"]], **which}


def _limits(resources: Resources) -> Json:
    amounts = {
        "Memory": resources.memory,
        "MemorySwap": resources.memory,  # memory and swap together: so no swap
        "NanoCpus": resources.cpus and round(resources.cpus * 1e9),
        "ShmSize": resources.shm,
    }
    return {name: amount for name, amount in amounts.items() if amount}


def mounts_of(job: Job) -> list[Mount]:
    """The working folder's mount and the job's own, with real paths as their sources."""
    top = workdir.folder_of(job)
    return [
        mount._replace(
            source=os.path.realpath(top / os.path.expanduser(mount.source)),
            destination="/" + posixpath.normpath(mount.destination).lstrip("/"),
        )
        for mount in (Mount(str(top), WORK, False), *map(Mount.parse, job.mounts))
    ]


def _users_mounts(job: Job, runs: Path) -> list[Json]:
    """The job's mounts, with an empty folder over the other runs where a mount would show them."""
    mounts, runs = mounts_of(job), runs.resolve()
    covered = [
        posixpath.join(mount.destination, runs.relative_to(mount.source))
        for mount in mounts
        if Path(mount.source) in runs.parents
    ]
    covers = [{"Type": "tmpfs", "Target": path, "ReadOnly": True} for path in covered]
    return [*(_bind(*mount) for mount in mounts), *covers]


def _bind(source: Path | str, destination: str, is_read_only: bool = False) -> Json:
    return {"Type": "bind", "Source": str(source), "Target": destination, "ReadOnly": is_read_only}
