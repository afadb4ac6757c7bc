"""Reading a job file."""

from __future__ import annotations

import json
import os
import re
from dataclasses import replace

from tachograph.common.errors import TachoError
from tachograph.common.units import KIB, format_size
from tachograph.job import file_nodes
from tachograph.job.file_keys import JOB, NO_COMMAND
from tachograph.job.file_nodes import YamlNode
from tachograph.job.file_syntax import ValidationError
from tachograph.job.spec import Job

_MOST_BYTES = 256 * KIB


def load(path: str, command: list[str] | None = None) -> Job:
    """`-` is standard input. A command given here replaces the file's, which may then be absent."""
    name = "standard input" if path == "-" else path
    try:
        root = file_nodes.parse(_text_of(path, name))
        if root is None:
            raise TachoError(f"{name} is empty: a job file needs at least `command: python train.py`")
        job: Job = JOB.read(root, "")
        job = _anchored(job, root, _folder_of(path))
    except ValidationError as mistake:
        raise TachoError(f"{name}:{mistake.line}: {mistake}") from None
    if not command and job.command == NO_COMMAND:
        raise TachoError(f"{name} has no command: add `command: python train.py`, or give one after `--`")
    return replace(job, command=tuple(command or job.command))


def _text_of(path: str, name: str) -> str:
    try:
        with open(0 if path == "-" else path, "rb", closefd=path != "-") as file:
            data = file.read(_MOST_BYTES + 1)
    except OSError as error:
        raise TachoError(
            f"cannot read the job file {name}: {error.strerror}. Check the path after -f"
        ) from None
    if len(data) > _MOST_BYTES:
        raise TachoError(
            f"{name} is larger than {format_size(_MOST_BYTES)}, the most that a job file may be: "
            "keep data in a file of its own, which the job reads"
        )
    try:
        text = data.decode(json.detect_encoding(data))  # YAML tells encodings apart as JSON does
    except UnicodeDecodeError as error:
        raise ValidationError(
            data.count(b"\n", 0, error.start) + 1, "this is not UTF-8: save the file as that"
        ) from None
    return re.sub("\r\n?", "\n", text)


def _folder_of(path: str) -> str:
    """A pipe has no folder of its own."""
    folder = os.path.dirname(os.path.abspath(path))
    is_file = path != "-" and os.path.isfile(path) and folder not in ("/dev", "/dev/fd")
    return folder if is_file else os.getcwd()


def _anchored(job: Job, root: YamlNode, folder: str) -> Job:
    """With the paths that the file gives made relative to it."""

    def whole(path: str) -> str:
        return os.path.normpath(os.path.join(folder, os.path.expanduser(path)))

    def portable(source: str) -> str:
        """Docker resolves ~ and the working folder where it runs, which may be on another machine."""
        if source.startswith(("/", "~")):
            return source
        inside = os.path.relpath(whole(source), workdir)
        return whole(source) if inside.split(os.sep)[0] == ".." else os.path.join(".", inside)

    assert root.entries is not None
    workdir = job.workdir and whole(root.entries["workdir"][1].text or "")
    mounts = (mount.partition(":") for mount in job.mounts)
    return replace(
        job,
        workdir=workdir,
        mounts=tuple(f"{portable(source)}:{rest}" for source, _, rest in mounts),
    )
