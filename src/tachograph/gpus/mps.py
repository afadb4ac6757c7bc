"""NVIDIA's Multi-Process Service, through its control program."""

from __future__ import annotations

import fcntl
import os
import signal
import stat
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import count

from tachograph.common.errors import TachoError
from tachograph.gpus import ledger, state
from tachograph.gpus.grant import GpusBusy, Grant
from tachograph.gpus.inventory import GpuInfo
from tachograph.gpus.visible import visible
from tachograph.system import procfs

PIPE_VARIABLE = "CUDA_MPS_PIPE_DIRECTORY"

_CONTROL = "nvidia-cuda-mps-control"
_DEFAULT_PIPE = "/tmp/nvidia-mps"
_SLURM_STEP = "SLURM_JOB_ID", "SLURM_STEP_ID"
_TIMEOUT_SECONDS = 10  # for one command
_LOCK_TIMEOUT_SECONDS = 3 * _TIMEOUT_SECONDS  # the lock's holder may give several
_START_TIMEOUT_SECONDS = 2
_LOCK_POLL_SECONDS, _START_POLL_SECONDS = 0.02, 0.05


def check_installed() -> None:
    from shutil import which

    if not which(_CONTROL):
        raise TachoError(f"--mps needs {_CONTROL}, which comes with the NVIDIA driver: put it on the PATH")


def arrange(
    grant: Grant,
    gpus: list[GpuInfo],
    is_asked: bool,
    env: Mapping[str, str],
    publish: Callable[[Grant], None],
) -> Grant:
    """Adds the daemon that the job should join, if any. Only when asked is one started."""
    ambient = env.get(PIPE_VARIABLE) or _DEFAULT_PIPE
    servers = _servers(ambient)
    is_taken = servers is not None and _serves_another_user(ambient, servers)
    if is_taken and is_asked:
        raise GpusBusy(f"MPS serves one user at a time, and {ambient} is serving another: leave out --mps")
    if servers is not None and not is_taken and _offers(ambient, grant, gpus):
        grant = grant._replace(mps_pipe=ambient)
    elif not is_taken and (own := _own_folder(create=is_asked)) and (is_asked or grant.parts):
        with _locked(own):  # or the last job to leave could stop it under us
            if is_asked and _servers(own) is None:
                _start(own)
            grant = grant._replace(mps_pipe=own if is_asked or _servers(own) is not None else None)
            publish(grant)
    grant = grant._replace(avoid_mps=servers is not None and not grant.mps_pipe)
    publish(grant)
    return grant


def stop_if_unused() -> None:
    """Stops the daemon that we started, since it keeps other users from having one."""
    if own := _own_folder(create=False):
        with suppress(TachoError, OSError), _locked(own):
            if not any(entry.mps_pipe == own for entry in ledger.entries()) and clients(own) == {}:
                _ask(own, "quit")


def clients(pipe: str) -> dict[int, int] | None:
    """Each client's server, by pid. None if the daemon does not answer."""
    if not (servers := _servers(pipe)):  # without one, `ps` may fail
        return None if servers is None else {}
    answer = _ask(pipe, "ps")
    if answer is None:
        return None
    rows = (line.split() for line in answer.splitlines())  # PID ID SERVER DEVICE NAMESPACE COMMAND
    return {int(row[0]): int(row[2]) for row in rows if len(row) > 2 and (row[0] + row[2]).isdecimal()}


def detach_clients(pipe: str, pids: Collection[int]) -> None:
    """Ends their GPU work. A signal in the middle of a kernel can break the server's other clients."""
    for pid, server in (clients(pipe) or {}).items():
        if pid in pids:
            _ask(pipe, f"terminate_client {server} {pid}")


def _servers(pipe: str) -> list[int] | None:
    """The pids of the daemon's servers, or None if no daemon answers there."""
    answer = _ask(pipe, "get_server_list")
    return None if answer is None else [int(word) for word in answer.split() if word.isdecimal()]


def _serves_another_user(pipe: str, servers: list[int]) -> bool:
    """Whether the daemon is closed to us. Only root's serves others, and then one user at a time."""
    owner = _owner(os.path.join(pipe, "control"))
    users = [_owner(f"/proc/{server}") for server in servers]
    if owner == os.geteuid():
        return any(user not in (owner, None) for user in users)
    return owner != 0 or any(user != os.geteuid() for user in users)  # one that /proc hides is not ours


def _offers(pipe: str, grant: Grant, gpus: list[GpuInfo]) -> bool:
    """Whether the daemon has the grant's GPUs. It has those it was started with, which no command lists."""
    try:
        offered = {gpu.uuid for gpu in visible(gpus, _daemons_environment(pipe))}
    except TachoError:  # it has only some, and its numbers do not say which
        return False
    return all(portion.uuid in offered for portion in grant.gpus)


def _daemons_environment(pipe: str) -> dict[str, str]:
    """The daemon's environment. Empty where it is root's, or outside this container."""
    with suppress(OSError, ValueError):
        pid = int(procfs.read(os.path.join(pipe, f"{_CONTROL}.pid")))
        if (daemon := procfs.stat_of(pid)) and _CONTROL.startswith(daemon.name):  # the kernel cuts it short
            entries = os.fsdecode(procfs.read(f"/proc/{pid}/environ")).split("\0")
            return dict(entry.partition("=")[::2] for entry in entries)
    return {}


def _owner(path: str) -> int | None:
    with suppress(OSError):
        return os.stat(path).st_uid
    return None


def _own_folder(create: bool) -> str | None:
    """The folder of this user's own daemon. In the default one, every CUDA program here would join it.

    Slurm confines a daemon to the GPUs of the step that started it, and ends it with that step.
    """
    step = "".join(f"-{os.environ[it]}" for it in _SLURM_STEP if os.environ.get(it, "").isdecimal())
    for attempt in count():
        path = os.path.join(state.folder(), f"tacho-mps-{os.geteuid()}{step}-{attempt}")
        with suppress(FileExistsError):
            if create:
                os.mkdir(path, 0o700)
        if not os.path.lexists(path):
            break
        status = os.lstat(path)
        if stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid():
            return path
    return None


@contextmanager
def _locked(folder: str) -> Iterator[None]:
    fd = os.open(os.path.join(folder, "tacho.lock"), os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    try:
        deadline = time.monotonic() + _LOCK_TIMEOUT_SECONDS
        while True:
            with suppress(BlockingIOError):
                fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            if time.monotonic() > deadline:
                raise TachoError(f"another of your runs is stuck at the MPS daemon in {folder}: end that run")
            time.sleep(_LOCK_POLL_SECONDS)
        yield
    finally:
        os.close(fd)


def _start(folder: str) -> None:
    import subprocess

    with suppress(OSError, subprocess.SubprocessError):
        subprocess.run(
            [_CONTROL, "-d"],
            env=_environment(folder) | {"CUDA_MPS_LOG_DIRECTORY": folder},
            cwd="/",
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            timeout=_TIMEOUT_SECONDS,
            start_new_session=True,
            preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_SETMASK, []),  # the recorder blocks them all
        )
        deadline = time.monotonic() + _START_TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            if _servers(folder) is not None:
                return
            time.sleep(_START_POLL_SECONDS)
    raise TachoError(f"the MPS daemon did not start: read {folder}/control.log, or leave out --mps")


def _ask(pipe: str, command: str) -> str | None:
    if not os.path.exists(os.path.join(pipe, "control")):
        return None
    import subprocess  # only now: most machines have no daemon, and their jobs should start soon

    with suppress(OSError, subprocess.SubprocessError):
        return subprocess.run(
            [_CONTROL],
            input=command + "\n",
            env=_environment(pipe),
            capture_output=True,
            errors="replace",
            timeout=_TIMEOUT_SECONDS,
            check=True,
        ).stdout
    return None


def _environment(pipe: str) -> dict[str, str]:
    """Ours without CUDA's variables, or a daemon would impose one job's devices and limits on later ones."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("CUDA_")}
    return kept | {PIPE_VARIABLE: pipe}
