"""What cannot run in a pod, or would not mean there what it means elsewhere."""

from __future__ import annotations

import os
import re

from tachograph.common.errors import TachoError
from tachograph.gpus.inventory import COMPUTE_UNITS
from tachograph.job.spec import Job, Mount
from tachograph.targets.base import Options
from tachograph.targets.kubernetes.pod_spec import ROOT, is_collected, users_volumes


def check(job: Job, options: Options) -> None:
    if not job.image:
        raise TachoError("a pod needs an image, with Python 3.9 or later in it: add --image")
    if job.mps:
        raise TachoError(
            "on Kubernetes the node's agent decides on MPS: leave --mps out, and see `tacho agent --help`"
        )
    # A claim's amounts are absolute, and fixed before the scheduler has chosen a GPU.
    if job.resources.gpu_compute not in (None, COMPUTE_UNITS) and not job.resources.gpu_memory:
        raise TachoError("Kubernetes cannot book a percentage of a GPU's memory: add --gpu-memory")
    if options.on_exit and options.detach:
        raise TachoError(
            "on Kubernetes --on-exit is run by the attached tacho: leave --detach out, "
            "or use `tacho logs -f RUN; tacho why RUN --json | COMMAND`"
        )
    if job.on_finding and options.detach:
        raise TachoError("on Kubernetes --on-finding is run by the attached tacho: leave --detach out")
    if is_collected(job) and (options.detach or job.nodes > 1):
        raise TachoError(
            "the outputs of a detached job, or of several nodes, would be lost with the pods: "
            "name a volume claim in kubernetes.recordClaim, which keeps them until they are fetched"
        )
    for mount in map(Mount.parse, job.mounts):
        if not mount.source.startswith("/"):
            raise TachoError(
                f"the mount {mount.source!r} would be a folder of the node: give its whole path there, "
                "or use a claim in kubernetes.volumes"
            )
    for place in (os.path.normpath(mount["mountPath"]) for mount in users_volumes(job)[1]):
        if f"{place}/".startswith(f"{ROOT}/"):
            raise TachoError(f"{ROOT} is tacho's own in a pod: mount {place} elsewhere")
    for word in job.command:
        if re.search("[\ud800-\udfff]", word):
            raise TachoError(f"{word!a} is not UTF-8, as a pod's arguments must be")
