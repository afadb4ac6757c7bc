"""Loads a job file as a `Job`."""

from __future__ import annotations

import json
import os
import re
from dataclasses import replace

from tachograph.common.errors import TachoError
from tachograph.common.units import KIB, format_size
from tachograph.job.file.keys import JOB, NO_COMMAND
from tachograph.job.file.yaml_tree import ValidationError, YamlNode, parse
from tachograph.job.spec import Job

_MAX_FILE_BYTES = 256 * KIB


def load(path: str, command: list[str] | None = None) -> Job:
    """The job in the file at `path`, where `-` is standard input.

    A `command` given here replaces the file's, which may then be absent.
    """
    name = "standard input" if path == "-" else path
    try:
        root = parse(_read_text(path, name))
        if root is None:
            raise TachoError(f"{name} is empty: a job file needs at least `command: python train.py`")
        job: Job = JOB.read(root, "")
        job = _resolve_paths(job, root, _base_folder(path))
    except ValidationError as error:
        raise TachoError(f"{name}:{error.line}: {error}") from None
    if not command and job.command == NO_COMMAND:
        raise TachoError(f"{name} has no command: add `command: python train.py`, or give one after `--`")
    return replace(job, command=tuple(command or job.command))


def _read_text(path: str, name: str) -> str:
    try:
        with open(0 if path == "-" else path, "rb", closefd=path != "-") as file:
            data = file.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise TachoError(
            f"cannot read the job file {name}: {error.strerror}. Check the path after -f"
        ) from None
    if len(data) > _MAX_FILE_BYTES:
        raise TachoError(
            f"{name} is larger than {format_size(_MAX_FILE_BYTES)}, the most that a job file may be: "
            "keep data in a file of its own, which the job reads"
        )
    try:
        text = data.decode(json.detect_encoding(data))  # YAML tells encodings apart as JSON does
    except UnicodeDecodeError as error:
        raise ValidationError(
            data.count(b"\n", 0, error.start) + 1, "this is not UTF-8: save the file as that"
        ) from None
    return re.sub("\r\n?", "\n", text)


def _base_folder(path: str) -> str:
    """Where relative paths start: the file's folder, or the current one if the file is a pipe."""
    folder = os.path.dirname(os.path.abspath(path))
    is_file = path != "-" and os.path.isfile(path) and folder not in ("/dev", "/dev/fd")
    return folder if is_file else os.getcwd()


def _resolve_paths(job: Job, root: YamlNode, folder: str) -> Job:
    """The job with its working folder and its mounts resolved against `folder`."""

    def absolute(path: str) -> str:
        return os.path.normpath(os.path.join(folder, os.path.expanduser(path)))

    def portable(source: str) -> str:
        """A mount's source, left relative to ~ or the working folder, which may be another machine's."""
        if source.startswith(("/", "~")):
            return source
        inside = os.path.relpath(absolute(source), workdir)
        return absolute(source) if inside.split(os.sep)[0] == ".." else os.path.join(".", inside)

    assert root.entries is not None
    workdir = job.workdir and absolute(root.entries["workdir"][1].text or "")
    mounts = (mount.partition(":") for mount in job.mounts)
    return replace(
        job,
        workdir=workdir,
        mounts=tuple(f"{portable(source)}:{rest}" for source, _, rest in mounts),
    )
