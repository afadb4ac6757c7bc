"""What must hold before another process can be looked into."""

from __future__ import annotations

import os

from tachograph.common.errors import TachoError
from tachograph.system import procfs

_CAP_SYS_PTRACE = 1 << 19
_YAMA_NO_ATTACH = 3


def status_of(pid: int | str) -> dict[str, str]:
    """The fields of /proc/PID/status. Empty once the process has ended."""
    text = procfs.KernelFile(f"/proc/{pid}/status", keep_open=False).read().decode(errors="replace")
    return {name: value.strip() for name, _, value in (line.partition(":") for line in text.splitlines())}


def owner_of(pid: int) -> tuple[int, int]:
    """The process's effective user and group."""
    status = status_of(pid)
    if not status:
        raise TachoError(f"process {pid} has ended")
    return int(status["Uid"].split()[1]), int(status["Gid"].split()[1])


def require_permission(pid: int) -> None:
    """Raises unless we may trace it. Opening its memory takes the same check, and it notices nothing."""
    try:
        os.close(os.open(f"/proc/{pid}/mem", os.O_RDONLY))
    except PermissionError:
        raise TachoError(f"no permission to trace process {pid}: {_why_forbidden(pid)}") from None
    except (FileNotFoundError, ProcessLookupError):
        raise TachoError(f"process {pid} has ended, or is a kernel thread") from None


def _why_forbidden(pid: int) -> str:
    scope = procfs.KernelFile("/proc/sys/kernel/yama/ptrace_scope", keep_open=False).number()
    owner = owner_of(pid)[0]
    if scope == _YAMA_NO_ATTACH:
        return "kernel.yama.ptrace_scope is 3, which forbids it until the next boot"
    if int(status_of("self")["CapEff"], 16) & _CAP_SYS_PTRACE:
        return "a security policy or a user namespace forbids it. Run tacho in the process's own container."
    if os.geteuid() == 0:
        return "root lacks CAP_SYS_PTRACE here. Start the container with `--cap-add SYS_PTRACE`."
    if owner != os.geteuid():
        return f"it belongs to user {owner}. Run tacho as that user, or with sudo."
    if scope:
        return f"kernel.yama.ptrace_scope is {scope}. Use sudo, or `sudo sysctl kernel.yama.ptrace_scope=0`."
    return "it has changed user, or made itself undumpable. Use sudo."
