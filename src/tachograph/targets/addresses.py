"""From what the user typed to a target."""

from __future__ import annotations

import atexit
from functools import cache
from importlib import import_module

from tachograph.common.errors import TachoError
from tachograph.job.spec import Job
from tachograph.targets.base import Target

# Each is imported only when used, as most need a library of their own.
_KINDS = {
    "local": ("local.target", "LocalTarget"),
    "docker": ("docker.target", "DockerTarget"),
    "ssh://": ("ssh.target", "SshTarget"),
    "gce://": ("gce.target", "GceTarget"),
    "k8s://": ("kubernetes.target", "KubernetesTarget"),
}


def of_job(job: Job) -> list[str]:
    urls = ("docker" if job.image and url == "local" else url for url in job.target or ["local"])
    return list(dict.fromkeys(urls))


@cache
def open_target(url: str) -> Target:
    kind = "".join(url.partition("://")[:2])
    if kind not in _KINDS:
        guess = "" if "://" in url else f" If it is a host, write ssh://{url}."
        raise TachoError(
            f"{url!r} is not a target: write local, docker, ssh://[USER@]HOST[:PORT], "
            f"gce://PROJECT/ZONE/INSTANCE or k8s://[CONTEXT]/NAMESPACE.{guess}"
        )
    module, name = _KINDS[kind]
    target: Target = getattr(import_module(f"tachograph.targets.{module}"), name)(url)
    atexit.register(target.close)
    return target
