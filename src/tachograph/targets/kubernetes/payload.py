"""What travels with a Job. It is all in Secrets, since variables and files may well hold some."""

from __future__ import annotations

import base64
import gzip
import io
import json

from tachograph.cluster.api import Object
from tachograph.common.errors import TachoError
from tachograph.common.units import KIB, MIB, format_size
from tachograph.job.spec import Job
from tachograph.targets.protocol import bundle, pod_log, transfer, workdir
from tachograph.targets.protocol.pod_log import PodSettings
from tachograph.targets.protocol.wire import Wire

MOST_FOLDER_BYTES = 10 * MIB
_PART_BYTES = 1000 * KIB  # an object holds 1 MiB


def packed_folder(job: Job) -> bytes:
    """Empty if there is nothing to send."""
    files = workdir.files_to_send(job, MOST_FOLDER_BYTES)
    if not files and not job.outputs:
        return b""
    content = io.BytesIO()
    Wire(content, content).send_all(transfer.contents(workdir.folder_of(job), files))
    return gzip.compress(content.getvalue(), 6, mtime=0)


def contents(settings: PodSettings, folder: bytes) -> dict[str, Object]:
    """Each Secret's content, by the ending of its name."""
    text = json.dumps(settings._asdict(), indent=1)
    if len(text) > _PART_BYTES:
        raise TachoError(
            f"the job's variables and setup exceed {format_size(_PART_BYTES)}: put them in files"
        )
    found: dict[str, Object] = {}
    for file, data in (("bundle.zip", bundle.archive()), (pod_log.FOLDER_FILE, folder)):
        for number, start in enumerate(range(0, len(data), _PART_BYTES)):
            part = base64.b64encode(data[start : start + _PART_BYTES]).decode()
            found[f"{file.partition('.')[0]}-{number}"] = {"data": {f"{file}.{number:03}": part}}
    return found | {"job": {"stringData": {pod_log.SETTINGS_FILE: text}}}
