"""Finds the Python in an image that can run the recorder, and keeps a copy of the bundle compiled by it."""

from __future__ import annotations

import ast
import json
import os
import re
import shutil
import tempfile
from contextlib import suppress
from enum import IntEnum, auto
from pathlib import Path
from typing import NamedTuple

from tachograph.common.errors import TachoError
from tachograph.record.home import own_folder
from tachograph.targets.docker import config
from tachograph.targets.docker.engine import DockerApiError, Engine, Json
from tachograph.targets.protocol import bundle

_PYTHONS = ("python3", "python", "/opt/conda/bin/python", "/usr/bin/python3")
_FACTS = "image.json"
_ID_LENGTH = 20
_MAX_COMPLAINT_LENGTH = 200
_REMEDY = "use a glibc image with Python 3.9 or later, such as python:3.12-slim"


class _Fault(IntEnum):
    """Why a Python will not do. The user is told of the one that came nearest, which is the highest."""

    MISSING = auto()
    FAILS = auto()
    TOO_OLD = auto()
    INCOMPLETE = auto()


class _Unfit(NamedTuple):
    fault: _Fault
    reason: str


def _bundle_folder(image_id: str) -> Path:
    """The image's own copy of the bundle, so that no image runs what another has compiled."""
    return Path(own_folder(), "images", f"{image_id.rpartition(':')[2][:_ID_LENGTH]}-{bundle.digest()}")


def prepare(engine: Engine, name: str, inspected: Json, trial_name: str) -> config.Image:
    folder, settings = _bundle_folder(inspected["Id"]), inspected.get("Config") or {}
    if not folder.exists():
        folder.parent.mkdir(0o700, exist_ok=True)
        draft = Path(tempfile.mkdtemp(dir=folder.parent))
        try:
            caches = _unpack(draft)
            facts = _find_python(engine, name, inspected["Id"], draft, trial_name)
            for cache in caches:
                cache.chmod(0o755)
            (draft / _FACTS).write_text(json.dumps(facts))
            with suppress(OSError):  # another launch was quicker
                draft.rename(folder)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    facts = json.loads((folder / _FACTS).read_bytes())
    return config.Image(
        inspected["Id"],
        str(folder),
        facts["python"],
        facts["uid"],
        facts["has_py_spy"],
        entrypoint=settings.get("Entrypoint") or [],
        workdir=settings.get("WorkingDir") or "/",
        env=dict(entry.partition("=")[::2] for entry in settings.get("Env") or ()),
    )


def prepared() -> list[tuple[str, str]]:
    """The id and the Python of each image that has passed its trial, latest first. Some may be gone."""
    found = sorted(Path(own_folder()).glob(f"images/*-*/{_FACTS}"), key=os.path.getmtime, reverse=True)
    return [(path.parent.name.partition("-")[0], json.loads(path.read_bytes())["python"]) for path in found]


def _unpack(top: Path) -> list[Path]:
    """Copies the bundle, readable by any user.

    Returns the folders in which a trial may leave compiled code.
    """
    for name, source in bundle.files().items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, top / name).chmod(0o644)
    caches = []
    for folder in [Path(folder) for folder, _, _ in os.walk(top)]:
        folder.chmod(0o755)
        caches.append(folder / "__pycache__")
        caches[-1].mkdir()
        caches[-1].chmod(0o777)
    return caches


def _find_python(engine: Engine, name: str, image_id: str, folder: Path, trial_name: str) -> Json:
    pythons, found = list(_PYTHONS), [_Unfit(_Fault.MISSING, "has no python3 or python on its PATH")]
    for python in pythons:
        try:
            engine.create(trial_name, config.for_trial(image_id, python, str(folder)))
            engine.start(trial_name)
            code, said = engine.wait(trial_name), engine.log_tail(trial_name)
        except DockerApiError as error:
            if python not in str(error):  # then it is not this program that is missing
                raise
            continue
        finally:
            engine.remove(trial_name)
        # Not the last line, since Docker keeps no order between stdout and a warning on stderr.
        if not (report := re.search(r"^facts: (.*)", said, re.MULTILINE)):
            complaint = said.rpartition("\n")[2][:_MAX_COMPLAINT_LENGTH]
            found.append(_Unfit(_Fault.FAILS, f"has a {python} that fails with code {code} ({complaint!a})"))
            continue
        facts: Json = ast.literal_eval(report[1])
        if not facts["has_glibc"]:
            raise TachoError(f"the image {name} lacks glibc (Alpine has musl instead): {_REMEDY}")
        if facts["version"] < bundle.MIN_PYTHON:
            found.append(_Unfit(_Fault.TOO_OLD, "has only Python {}.{}".format(*facts["version"])))
            pythons += [path for path in facts["newer"] if path not in pythons]
        elif "lacks" in facts:
            found.append(
                _Unfit(
                    _Fault.INCOMPLETE, f"has a Python without its whole standard library ({facts['lacks']})"
                )
            )
        else:
            return facts
    raise TachoError(f"the image {name} {max(found).reason}: {_REMEDY}")
