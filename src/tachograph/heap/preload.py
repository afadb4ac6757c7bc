"""Puts the sampler into a job's environment, and clears up afterwards.

This runs before the job starts, so it imports next to nothing.
"""

from __future__ import annotations

import binascii
import os
import sys
import time

from tachograph.heap import budget, layout, places
from tachograph.system import procfs

FOLDER_VARIABLE = "TACHO_HEAP_DIR"
STACKS_VARIABLE = "TACHO_STACKS"
_KEEP_SECONDS = 24 * 3600  # a killed run's folder, for a post-mortem
LIBRARY_PREFIX = "libtacho-heap-"
_SANITIZERS = ("libasan", "libtsan", "liblsan", "libhwasan", "libclang_rt.")
# The library sets this default too, but a sanitized program's own defaults would replace it.
_ASAN_MAY_FOLLOW = "verify_asan_link_order=0"


def prepare(env: dict[str, str], memory_limit: int | None = None) -> tuple[dict[str, str], str]:
    """The job's environment with the sampler in it, and a new state folder. Raises OSError if it can't."""
    # An outer run's sampler gives way: each process reports to one recorder.
    others = [
        entry
        for entry in env.get("LD_PRELOAD", "").replace(":", " ").split()
        if not os.path.basename(entry).startswith(LIBRARY_PREFIX)
    ]
    for entry in others:
        if os.path.basename(entry).startswith(_SANITIZERS):
            raise OSError(f"the job preloads {entry}, a sanitizer that must have malloc to itself")
    library = install_library()
    folder = _make_state_folder(memory_limit)
    env = {**env, "LD_PRELOAD": ":".join([library, *others]), FOLDER_VARIABLE: folder}
    env.pop(STACKS_VARIABLE, None)
    if _ASAN_MAY_FOLLOW not in env.get("ASAN_OPTIONS", ""):
        env["ASAN_OPTIONS"] = ":".join(filter(None, [env.get("ASAN_OPTIONS"), _ASAN_MAY_FOLLOW]))
    return env, folder


def for_stacks(reader: int) -> dict[str, str]:
    """The variable that has the library note crashes and collectives, and let that process read stacks."""
    stat = procfs.stat_of(reader) if procfs.yama_scope() == procfs.ANCESTORS_ONLY else None
    return {STACKS_VARIABLE: f"{reader}:{stat.start_ticks}" if stat else "on"}


def install_library(packaged: str = "sampler", prefix: str = LIBRARY_PREFIX) -> str:
    """The path of a copy that is named by its content, and is never changed or removed."""
    content = _packaged_library(packaged)
    name = f"{prefix}{binascii.crc32(content):08x}.so"
    failures = []
    for folder in places.library_folders():
        try:
            return _install(content, folder, name)
        except OSError as error:
            failures.append(f"{folder}: {error.strerror or error}")
    raise OSError(f"no folder can hold the sampler's library ({'; '.join(failures)})")


def remove(folder: str) -> None:
    """Remove a state folder. Processes that outlive it carry on, and stop sampling."""
    closed = folder if folder.endswith(".closed") else f"{folder}.closed"
    try:
        os.rename(folder, closed)  # so that no new file can appear
        for name in os.listdir(closed):
            _stop_and_unlink(os.path.join(closed, name))
        os.rmdir(closed)
    except OSError:
        pass  # a later sweep tries again


def sweep() -> None:
    """Remove the folders of killed runs, once they have been idle long enough for a post-mortem."""
    for root in places.state_roots():
        try:
            names = os.listdir(root) if places.is_ours(root) else []
        except OSError:
            continue
        for name in names:
            if _abandoned(os.path.join(root, name)):
                remove(os.path.join(root, name))


def _packaged_library(name: str) -> bytes:
    machine = os.uname().machine
    if sys.platform != "linux" or machine not in ("x86_64", "aarch64") or sys.maxsize < 1 << 32:
        raise OSError(
            f"the sampler is built for 64-bit Linux on x86_64 and aarch64, not {sys.platform} {machine}"
        )
    path = os.path.join(os.path.dirname(__file__), "lib", f"{name}-{machine}.so")
    try:
        content: bytes = __spec__.loader.get_data(path)  # type: ignore[union-attr]  # works in a zip too
    except OSError:
        raise OSError(f"{path} is missing; reinstall tachograph to build it") from None
    return content


def _install(content: bytes, folder: str, name: str) -> str:
    if not os.path.isabs(folder) or set(folder) & set(" :$"):
        raise OSError("LD_PRELOAD cannot name this path")
    places.claim(folder, 0o755)
    if os.statvfs(folder).f_flag & os.ST_NOEXEC:
        raise OSError("mounted noexec")
    path = os.path.join(folder, name)
    if os.path.exists(path):
        with open(path, "rb") as file:
            if file.read() == content:
                return path
    staged = f"{path}.{os.urandom(4).hex()}"
    try:
        with open(staged, "xb") as file:
            os.fchmod(file.fileno(), 0o644)
            file.write(content)
        os.replace(staged, path)
    finally:
        if os.path.exists(staged):
            os.unlink(staged)
    return path


def _make_state_folder(memory_limit: int | None) -> str:
    for root in places.usable_state_roots():
        folder = os.path.join(root, f"{os.getpid()}-{os.urandom(6).hex()}")
        try:
            places.claim(root, 0o700)
            os.mkdir(folder, 0o700)
            budget.grant(folder, memory_limit)
        except OSError:
            remove(folder)
            continue
        return folder
    raise OSError(
        "no folder can hold the sampler's state: set TMPDIR to one on ext4, XFS or tmpfs with 128 MiB free"
    )


def _stop_and_unlink(path: str) -> None:
    # Never truncated: that would kill a process which has it mapped.
    try:
        fd = os.open(path, os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            os.unlink(path)
            os.pwrite(fd, b"\1", layout.STOP_AT)
        finally:
            os.close(fd)
    except OSError:
        pass


def _abandoned(folder: str) -> bool:
    maker = os.path.basename(folder).partition("-")[0]
    try:
        paths = [os.path.join(folder, name) for name in os.listdir(folder)]
        idle = time.time() - max(os.lstat(path).st_mtime for path in [folder, *paths])
        if idle < _KEEP_SECONDS or os.path.exists(f"/proc/{maker}"):
            return False
        from tachograph.heap.file import HeapFile

        for path in paths:
            with HeapFile(path) as file:
                if file.in_use():
                    return False
    except OSError:
        return False
    return True
