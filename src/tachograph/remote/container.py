"""What tacho runs inside a Docker container, with the image's own Python."""

from __future__ import annotations

import json
import os
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tachograph.common.errors import START_FAILED_CODE
from tachograph.job.spec import Job
from tachograph.record import create, layout
from tachograph.system import procfs
from tachograph.targets.base import Options
from tachograph.targets.docker import config
from tachograph.targets.local import exec_recorder

_KILL_FIRST = "1000"  # the highest oom_score_adj


def run() -> None:
    """The container's first process. Its arguments are the settings of `config.for_job`, and the command."""
    settings = json.loads(sys.argv[1])
    options = Options(**settings["options"])
    folder = Path(config.run_folder(options.run_id or ""), layout.RECORDERS, settings["recorder"])
    if (folder / layout.METADATA).exists():  # a container that is started again must not run the job again
        _fold_heap(folder)
        sys.exit(START_FAILED_CODE)
    # The job does not get these: its environment is the one that this process began with.
    os.environ.update({"TACHO_HOME": config.HOME, create.RECORDER_FOLDER_VARIABLE: str(folder)})
    os.environ["XDG_RUNTIME_DIR"] = config.SPARE
    if not os.access(config.WORK, os.X_OK):
        sys.exit(f"the image's user ({os.getuid()}) may not enter the working folder: run `chmod o+rx` on it")
    job, entrypoint, top = Job.from_json(settings["job"]), settings["entrypoint"], settings["image_workdir"]
    command = (*_anchored(entrypoint, top), *sys.argv[2:])
    exec_recorder.become_recorder(replace(job, command=command, env=_module_path(entrypoint, top)), options)


def answer() -> None:
    """Answers one request. This process shares the job's memory limit, so it asks to be killed first."""
    with suppress(OSError):
        procfs.write("/proc/self/oom_score_adj", _KILL_FIRST)
    os.environ["TACHO_HOME"] = config.HOME
    from tachograph.remote import requests

    requests.main()


def _anchored(entrypoint: list[str], folder: str) -> list[str]:
    """The entrypoint, with whole paths for files in the image's working folder, which is not the job's."""
    return [
        os.path.join(folder, word)
        if (place or "/" in word) and os.path.isfile(os.path.join(folder, word))
        else word
        for place, word in enumerate(entrypoint)
    ]


def _module_path(entrypoint: list[str], folder: str) -> dict[str, str]:
    """The PYTHONPATH for an entrypoint that runs a module of the image's working folder with `-m`."""
    for flag, module in zip(entrypoint, entrypoint[1:]):
        package = os.path.join(folder, module.partition(".")[0])
        if flag == "-m" and (os.path.isdir(package) or os.path.isfile(f"{package}.py")):
            return {"PYTHONPATH": os.pathsep.join(filter(None, (folder, os.environ.get("PYTHONPATH"))))}
    return {}


def _fold_heap(folder: Path) -> None:
    from tachograph.record.run import StoredRun
    from tachograph.recorder import post_mortem

    for recording in StoredRun.open(folder.parents[1]).recordings():
        if not (folder / layout.HEAP_POST_MORTEM).exists():
            post_mortem.fold_heap(recording)
