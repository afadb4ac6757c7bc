"""Starts a job on the first of its targets that has room."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from tachograph.common.errors import TachoError
from tachograph.common.log import warn
from tachograph.job.spec import Job
from tachograph.record import attempts, create, launchers, layout
from tachograph.record.events import StartFailed
from tachograph.record.home import runs_folder
from tachograph.record.placement import Placement
from tachograph.record.run import StoredRun
from tachograph.targets import addresses
from tachograph.targets.base import NoRoom, NotStarted, Options, Unreachable
from tachograph.targets.local.exec_recorder import inherited_environment

_ROUND_SECONDS = 5  # between rounds of asking every target for room


def named(job: Job, options: Options) -> tuple[Job, Options]:
    run_id = options.run_id or create.new_run_id()
    return replace(job, name=job.name or create.default_name(run_id)), replace(options, run_id=run_id)


def launch(job: Job, options: Options, on_trying: Callable[[Placement], None] = lambda _: None) -> Placement:
    """Starts the job, and returns once it runs. A run that is on one of the targets is not started again."""
    assert job.name and options.run_id
    folder = Path(runs_folder(), options.run_id)
    urls = [url for given in addresses.of_job(job) for url in addresses.open_target(given).candidates()]
    create.create_run_folder(str(folder), job.name, time.time())

    def fresh(url: str) -> Placement:
        on_trying(placement := Placement.new(folder, url))
        for copy in StoredRun.open(folder).recordings(of=[placement]):
            if copy.first(StartFailed):  # an earlier refusal would speak for this attempt too
                shutil.rmtree(copy.folder)
        return placement

    try:
        with launchers.launching(folder):
            for earlier in StoredRun.open(folder).placements():
                if earlier.target in urls and not earlier.is_another_nodes:
                    return _launch_again(earlier, job, options)
            if len(urls) == 1:
                return _launch_on(fresh(urls[0]), job, options)
            return _launch_on_any(urls, fresh, job, options)
    except BaseException:
        remove_if_empty(folder)
        raise


def remove_if_empty(folder: Path) -> None:
    """Removes an unused run folder, by steps that fail if another node has begun to use it."""
    with suppress(OSError):
        for name in (layout.TARGETS, layout.RECORDERS):
            with suppress(FileNotFoundError):
                (folder / name).rmdir()
        (folder / layout.ATTEMPT).unlink(missing_ok=True)
        (folder / layout.MANIFEST).unlink()
        folder.rmdir()


def _launch_again(placement: Placement, job: Job, options: Options) -> Placement:
    if StoredRun.open(placement.run_folder).recordings(of=[placement]):
        warn(f"{options.run_id} was already sent to {placement.target}, and is not started again")
    else:
        warn(f"{options.run_id} was already sent to {placement.target}: it starts only if that never arrived")
    if placement.is_complete and not placement.recorder_folders():
        placement.is_complete = False
        placement.save()
    return _launch_on(placement, job, options)


def _launch_on(placement: Placement, job: Job, options: Options) -> Placement:
    try:
        addresses.open_target(placement.target).launch(job, options, placement)
    except NotStarted:
        placement.forget()
        raise
    except Unreachable as error:
        if not placement.path.exists():
            raise
        raise Unreachable(
            f"{error}. The job may have started: run this again with --run-id {placement.run_id}, "
            "which cannot start it twice"
        ) from None
    return placement


def _launch_on_any(
    urls: list[str], fresh: Callable[[str], Placement], job: Job, options: Options
) -> Placement:
    """Asks each target in turn. It queues at none, or the job would wait at one while another is free."""
    deadline = time.monotonic() + (options.wait or 0)
    refused: set[str] = set()
    while True:
        is_worth_waiting = False
        for url in urls:
            placement = fresh(url)
            try:
                with _heard_only_on_success() if url in refused else nullcontext():
                    _launch_on(placement, job, replace(options, wait=None, is_one_of_several=True))
            except TachoError as error:
                if placement.path.exists():  # it may be running there
                    raise
                is_worth_waiting |= isinstance(error, NoRoom)
                if url not in refused:
                    warn(f"not on {url}: {str(error) or 'see above'}")
                refused.add(url)
                for left in placement.recorder_folders():
                    shutil.rmtree(left)
            else:
                warn(f"{job.name} runs on {url}")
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


def spawn(
    job: Job, options: Options, prepare: Callable[[], None] | None = None, stdout: int | None = None
) -> subprocess.Popen[bytes]:
    """Starts `tacho run` in a child. With `prepare` it stands in for us, and gets all our descriptors too."""
    code = "import sys; sys.path[:] = sys.argv[2:]; from tachograph.cli.launch import main; main()"
    with tempfile.TemporaryFile() as source:
        source.write(json.dumps([job.as_json(), asdict(options)]).encode())
        source.seek(0)
        os.set_inheritable(source.fileno(), True)
        command = [sys.executable, "-c", code, str(source.fileno()), *map(os.path.abspath, sys.path)]
        if prepare:
            return subprocess.Popen(
                command,
                env=inherited_environment() if sys.platform == "linux" else None,
                close_fds=False,
                preexec_fn=prepare,
            )
        return subprocess.Popen(command, pass_fds=[source.fileno()], stdout=stdout)


def start_in_child(job: Job, detach: bool = False) -> StoredRun:
    """Runs the job from a child process, for a caller that must live on. It shares the standard streams."""
    job, options = named(job, Options(detach=detach))
    child = spawn(job, options, stdout=subprocess.DEVNULL if detach else None)
    try:
        child.wait()
    except KeyboardInterrupt:  # a terminal's has reached the job too, which may be saving its work
        child.wait()
        raise
    folder = Path(runs_folder(), options.run_id or "")
    if not folder.exists():
        raise TachoError("the job could not be started, for the reason printed on stderr")
    return StoredRun.open(attempts.last_of(folder))


def gpus_of(target: str) -> list[dict[str, Any]]:
    return addresses.open_target(target).gpus()


def members_of(target: str) -> list[str]:
    """The members of a pool, or else the target itself."""
    return addresses.open_target(target).candidates()
