"""A profile of every allocation that one live process makes for a while, traced by memray."""

from __future__ import annotations

import json
import math
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib import resources
from pathlib import Path

from tachograph.analysis.profile.model import Profile
from tachograph.common.errors import TachoError
from tachograph.common.units import GIB, MINUTE, format_duration, format_size
from tachograph.profiling import tracing
from tachograph.profiling.frames import LiveFrames
from tachograph.profiling.memray_attach import Memray
from tachograph.profiling.report import ProfileReport, ReportPart
from tachograph.profiling.selection import Selection, listing, running_python
from tachograph.record import machine
from tachograph.record.frames import Frame
from tachograph.record.heap import StackTotal
from tachograph.record.run import ProcessInfo
from tachograph.system import procfs

_CAPTURE_NAME = "tacho-exact.memray"
_MIN_FREE_BYTES = GIB  # tracing stops before it takes the job's last space
_FREE_BYTES_TO_START = 2 * _MIN_FREE_BYTES
_POLL_SECONDS = 0.05
_CLOSING_SECONDS = 15  # after the window, for the process to close its capture
_MAX_SECONDS = 5 * MINUTE


def exact_profile(
    selection: Selection,
    seconds: float,
    leaks: bool,
    native: bool,
    on_attached: Callable[[ProcessInfo], None],
) -> ProfileReport:
    if seconds > _MAX_SECONDS:
        raise TachoError(
            "a process cannot exit while memray traces it, so --exact takes a --duration of at most "
            f"{format_duration(_MAX_SECONDS)}: shorten it, or leave out --exact"
        )
    process = _only_process(selection)
    memray = Memray(process.pid)
    if _is_tracing(process.pid):
        raise TachoError(f"process {process.pid} is being traced already: wait for that to end")
    whole_seconds = math.ceil(seconds)  # memray takes no fractions
    with _capture_folder(process.pid) as folder:
        capture = folder / _CAPTURE_NAME
        try:
            asked = time.monotonic()
            memray.attach(capture, whole_seconds, native)
            began = time.monotonic()  # or, on a busy machine, seconds before this
            on_attached(process)
            notes = _wait(memray, process, folder, asked + whole_seconds, began + whole_seconds)
        except KeyboardInterrupt:
            if _is_tracing(process.pid):
                with suppress(TachoError):  # it stops by itself in the end
                    memray.detach()
            raise
        elapsed = min(whole_seconds, time.monotonic() - began) if notes else whole_seconds
        entries = _read(memray, process, capture, leaks)
    part = ReportPart(Profile(machine.here().node, entries), {process.pid: process.label})
    return ProfileReport(selection.name, "leaks" if leaks else "allocated", [part], elapsed, True, notes)


def _only_process(selection: Selection) -> ProcessInfo:
    live = selection.require_live("--exact")
    candidates = running_python(live) or live
    if len(candidates) > 1:
        raise TachoError(f"--exact traces one process. Choose it with --pid or --name:{listing(candidates)}")
    return candidates[0]


@contextmanager
def _capture_folder(pid: int) -> Iterator[Path]:
    """A folder for the capture, on a disk: the process writes it, and tmpfs counts as its memory."""
    in_memory = {mount.device for mount in procfs.mounts() if mount.kind in ("tmpfs", "ramfs")}
    for parent in (tempfile.gettempdir(), "/var/tmp", os.getcwd()):
        try:
            device = os.stat(parent).st_dev
            is_fit = (
                f"{os.major(device)}:{os.minor(device)}" not in in_memory
                and os.access(parent, os.W_OK)
                and shutil.disk_usage(parent).free >= _FREE_BYTES_TO_START
                and os.path.samefile(parent, f"/proc/{pid}/root{parent}")
            )
        except OSError:
            continue
        if is_fit:
            with tempfile.TemporaryDirectory(prefix="tacho-exact-", dir=parent) as folder:
                if (owner := tracing.owner_of(pid))[0] != os.geteuid():
                    os.chown(folder, *owner)
                yield Path(folder)
            return
    raise TachoError(
        f"--exact needs a folder on a disk with {format_size(_FREE_BYTES_TO_START)} free, which process "
        f"{pid} sees at the same path: name one in TMPDIR"
    )


def _is_tracing(pid: int) -> bool:
    with suppress(OSError):
        for descriptor in Path(f"/proc/{pid}/fd").iterdir():
            with suppress(OSError):
                if f"/{_CAPTURE_NAME}" in os.readlink(descriptor):
                    return True
    return False


def _wait(memray: Memray, process: ProcessInfo, folder: Path, earliest: float, latest: float) -> list[str]:
    """Waits until the process closes the capture, and returns the notes on how that came about."""
    while _is_tracing(process.pid):
        if shutil.disk_usage(folder).free < _MIN_FREE_BYTES:
            memray.detach()
            return ["Tracing was stopped early, because the capture was filling the disk."]
        if time.monotonic() > latest + _CLOSING_SECONDS:
            return [
                f"The process was still being traced {format_duration(_CLOSING_SECONDS)} after the window. "
                "It stops once it lets another Python thread run."
            ]
        time.sleep(_POLL_SECONDS)
    is_whole = procfs.is_alive(process.pid, process.start_ticks) and time.monotonic() >= earliest
    return [] if is_whole else ["The process ended or stopped tracing early."]


def _read(memray: Memray, process: ProcessInfo, capture: Path, leaks: bool) -> list[StackTotal]:
    """Reads a capture with the memray that wrote it, because the format changes between releases."""
    reader = resources.files("tachograph.profiling").joinpath("memray_reader.py").read_text("utf-8")
    command = [memray.python.path, "-c", reader, str(capture), "leaks" if leaks else "allocated"]
    done = subprocess.run(command, env=memray.python.env, cwd="/", capture_output=True)
    if done.returncode:
        reason = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise TachoError(f"memray could not read its capture ({reason}): try a shorter --duration")
    frames = LiveFrames(process.pid, process.start_ticks)

    def frame(file: str, line: int, function: str, is_native: bool) -> Frame:
        raw = Frame(file, line or None, function)
        return raw if is_native else frames.describe(raw)

    return [
        StackTotal(process.pid, tuple(frame(*raw) for raw in stack), None, False, size, size)
        for stack, size in json.loads(done.stdout.splitlines()[-1])
        if size
    ]
