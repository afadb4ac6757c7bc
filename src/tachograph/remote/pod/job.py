"""The job's container: unpacks the working folder, and becomes the recorder."""

from __future__ import annotations

import gzip
import io
import json
import os
import sys
from dataclasses import replace
from pathlib import Path

from tachograph.common.errors import START_FAILED_CODE, TachoError
from tachograph.common.log import warn
from tachograph.heap import places
from tachograph.job.spec import Job, Resources
from tachograph.remote.pod.shared_folder import Pod
from tachograph.targets.base import Options
from tachograph.targets.local import exec_recorder
from tachograph.targets.protocol import pod_log, transfer
from tachograph.targets.protocol.wire import Wire


def main(root: str, command: list[str]) -> None:
    pod = Pod(root)
    pod.announce_supervisor()
    settings = pod.settings
    # The job does not get these: its environment is the one that this process began with.
    os.environ.update({"TACHO_HOME": root, places.SCRATCH_VARIABLE: root})
    try:
        job = Job.from_json(settings.job | {"command": command})
        # Kubernetes has set the limits, and chosen the GPUs.
        job = replace(job, resources=Resources(), workdir=_working_folder(pod, job))
        grant = json.loads(os.environ.get(settings.grant_variable or "", "null"))
        if settings.grant_variable and not grant:
            raise TachoError("the container was not given its GPU share: turn on CDI in the node's runtime")
        options = Options(settings.run_id, settings.interval, granted=grant, is_followed=True)
        exec_recorder.become_recorder(job, options)
    except (TachoError, OSError) as error:
        warn(str(error))
        sys.exit(START_FAILED_CODE)


def _working_folder(pod: Pod, job: Job) -> str | None:
    if pod.settings.folder is None:
        return None
    # Outputs must outlast the pod. On a claim, all nodes share the folder, and the first to come fills it.
    home = pod.home_on_claim if job.outputs and pod.home_on_claim else pod.root
    folder = home / "work" / pod.settings.folder
    draft = folder.with_name(f".{folder.name}.{pod.rank}")
    try:
        draft.mkdir(parents=True)
    except PermissionError as error:
        raise TachoError(f"cannot write the working folder ({error}): set kubernetes.fsGroup") from None
    _unpack(sorted(pod.sent.glob(f"{pod_log.FOLDER_FILE}.*")), draft)
    try:
        draft.rename(folder)
    except OSError:
        if not folder.is_dir():
            raise
        import shutil

        shutil.rmtree(draft)
    return str(folder)


def _unpack(parts: list[Path], folder: Path) -> None:
    content = io.BytesIO(gzip.decompress(b"".join(part.read_bytes() for part in parts)))
    list(transfer.receive(folder, Wire(content, content).receive_all()))
