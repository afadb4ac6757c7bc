"""Starts a job on the first of its targets that has room."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from tachograph.errors import TachoError
from tachograph.job.spec import Job
from tachograph.record import create, launchers, layout
from tachograph.record.home import runs_folder
from tachograph.record.placement import Placement
from tachograph.record.run import Run
from tachograph.recorder.voice import say
from tachograph.targets import addresses, mirror
from tachograph.targets.base import NoRoom, NotStarted, Options

_ROUND_SECONDS = 5


def named(job: Job, options: Options) -> tuple[Job, Options]:
    run_id = options.run_id or create.new_run_id()
    return replace(job, name=job.name or create.default_name(run_id)), replace(options, run_id=run_id)


def launch(job: Job, options: Options) -> Placement:
    """Returns once it runs. A run that is already on one of the targets is not started again."""
    assert job.name and options.run_id
    folder = Path(runs_folder(), options.run_id)
    urls = [url for given in addresses.of_job(job) for url in addresses.open_target(given).candidates()]
    create.create_run_folder(str(folder), job.name, time.time())
    try:
        with launchers.launching(folder):
            for earlier in Run.open(folder).placements():
                if earlier.target in urls:
                    return _launch_again(earlier, job, options)
            if len(urls) == 1:
                return _launch_on(Placement(folder, urls[0]), job, options)
            return _launch_on_any(folder, urls, job, options)
    except BaseException:
        if not any(folder.glob(f"{layout.TARGETS}/*")) and not any(folder.glob(f"{layout.RECORDERS}/*")):
            shutil.rmtree(folder)
        raise


def _launch_again(placement: Placement, job: Job, options: Options) -> Placement:
    if Run.open(placement.run_folder).recordings():
        say(f"{options.run_id} was already sent to {placement.target}, and is not started again")
    else:
        say(f"{options.run_id} was already sent to {placement.target}: it starts only if that never arrived")
    if placement.is_complete and not mirror.folders_of(placement) and placement.target != "local":
        placement.is_complete = False
        placement.save()
    return _launch_on(placement, job, options)


def _launch_on(placement: Placement, job: Job, options: Options) -> Placement:
    try:
        addresses.open_target(placement.target).launch(job, options, placement)
    except NotStarted:
        placement.path.unlink(missing_ok=True)
        raise
    return placement


def _launch_on_any(folder: Path, urls: list[str], job: Job, options: Options) -> Placement:
    """Each is asked in turn and none is queued at, or the job would wait at one while another is free."""
    deadline = time.monotonic() + (options.wait or 0)
    refused: set[str] = set()
    while True:
        is_worth_waiting = False
        for url in urls:
            placement, recorders = Placement(folder, url), set(folder.glob(f"{layout.RECORDERS}/*"))
            try:
                with _heard_only_on_success() if url in refused else nullcontext():
                    _launch_on(placement, job, replace(options, wait=None, is_one_of_several=True))
            except TachoError as error:
                if placement.path.exists():  # it may be running there
                    raise
                is_worth_waiting |= isinstance(error, NoRoom)
                if url not in refused:
                    say(f"not on {url}: {str(error) or 'see above'}")
                refused.add(url)
                for left in set(folder.glob(f"{layout.RECORDERS}/*")) - recorders:
                    shutil.rmtree(left)
            else:
                say(f"{job.name} runs on {url}")
                return placement
        left_seconds = deadline - time.monotonic()
        if not is_worth_waiting or left_seconds <= 0:
            remedy = ": ask for less, or queue with --wait 1h" if is_worth_waiting else ""
            raise NotStarted(f"none of the {len(urls)} targets could take the job{remedy}")
        time.sleep(min(_ROUND_SECONDS, left_seconds))


@contextmanager
def _heard_only_on_success() -> Iterator[None]:
    stderr = os.dup(2)
    with tempfile.TemporaryFile() as said:
        os.dup2(said.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)
        said.seek(0)
        os.write(2, said.read())


def start_in_child(job: Job, detach: bool = False) -> Run:
    """For a caller that must live on as it is. The job shares its standard streams."""
    job, options = named(job, Options(detach=detach))
    code = "import sys; sys.path[:] = sys.argv[2:]; from tachograph.cli.launch import main; main()"
    with tempfile.TemporaryFile() as source:
        source.write(json.dumps([job.as_json(), asdict(options)]).encode())
        source.seek(0)
        child = subprocess.Popen(
            [sys.executable, "-c", code, str(source.fileno()), *map(os.path.abspath, sys.path)],
            pass_fds=[source.fileno()],
            stdout=subprocess.DEVNULL if detach else None,
        )
    try:
        child.wait()
    except KeyboardInterrupt:  # a terminal's has reached the job too, which may be saving its work
        child.wait()
        raise
    folder = Path(runs_folder(), options.run_id or "")
    if not folder.exists():
        raise TachoError("the job could not be started, for the reason printed on stderr")
    return Run.open(folder)


def gpus_of(target: str) -> list[dict[str, Any]]:
    return addresses.open_target(target).gpus()


def members_of(target: str) -> list[str]:
    """Of a pool; or else the target itself."""
    return addresses.open_target(target).candidates()
