"""Runs a job on its target, and ends this process as the job ended."""

from __future__ import annotations

import json
import os
import sys
from dataclasses import replace
from typing import NoReturn

from tachograph.common.errors import START_FAILED_CODE, TachoError
from tachograph.common.log import warn
from tachograph.job.spec import Job
from tachograph.targets import addresses
from tachograph.targets.base import Options
from tachograph.targets.local import exec_recorder
from tachograph.targets.slurm import environment as slurm

# Whatever only some jobs need is imported late, so that a plain local one starts soon.


def main() -> None:
    """The entry point of `tachograph.run`'s child, since its caller must not be replaced by the recorder."""
    with open(int(sys.argv[1]), "rb") as source:
        job, options = json.load(source)
    try:
        run_and_exit(Job.from_json(job), Options(**options))
    except (TachoError, OSError) as error:
        warn(str(error))
        sys.exit(START_FAILED_CODE)


def describe(job: Job, options: Options) -> str:
    """What `--dry-run` prints: what the first target would be sent."""
    from tachograph.targets import start

    job, options = start.named(_checked(job, options), options)
    return addresses.open_target(addresses.of_job(job)[0]).describe(job, options)


def run_and_exit(job: Job, options: Options) -> NoReturn:
    job = _checked(job, options)
    if job.retries and (task := slurm.place(os.environ)) and task.step is not None and (task.tasks or 1) > 1:
        warn("--retries is ignored in a step of several tasks, which only Slurm can start again together")
    elif job.retries:
        from tachograph.cli import retrying

        sys.exit(retrying.run(job, options))
    if addresses.of_job(job) == ["local"]:
        exec_recorder.become_recorder(job, options)
    from tachograph.cli import attach

    sys.exit(attach.launch(job, options))


def _checked(job: Job, options: Options) -> Job:
    """The job, checked against its options and targets, with `--gpu-memory auto` made a size."""
    if job.workdir and not os.path.isdir(job.workdir):
        raise TachoError(f"the working folder {job.workdir} does not exist: correct `workdir`")
    has_scheduler = any(url.startswith("k8s://") for url in job.target)
    if not job.resources.gpu_count and (job.mps or (options.wait is not None and not has_scheduler)):
        raise TachoError("--mps and --wait are about GPU shares: ask for one with --gpus or --gpu-memory")
    if not job.record and (job.stall_timeout or job.on_finding):
        raise TachoError("--stall-timeout and --on-finding go by the record: leave --no-record out")
    for url in addresses.of_job(job):
        addresses.open_target(url).check(job, options)
    if job.resources.gpu_memory != "auto":
        return job
    if job.name is None:
        raise TachoError("--gpu-memory auto goes by earlier runs of the same name: add --name")
    from tachograph.diagnosis.gpu_history import needed_by

    return replace(job, resources=replace(job.resources, gpu_memory=needed_by(job.name)))
