"""What systemd offers a job, and what it does to one at logout."""

from __future__ import annotations

import os
import pwd
import re
from glob import glob

_TIMEOUT_SECONDS = 10
_MIN_REGULAR_UID = 1000  # logind leaves system users' shared memory alone
# From the lowest priority to the highest.
_CONFIG_FOLDERS = ("/usr/lib/systemd", "/usr/local/lib/systemd", "/run/systemd", "/etc/systemd")


def scope_command() -> list[str] | None:
    """A prefix that runs a command in a cgroup of its own, delegated to it, if systemd will give one."""
    import subprocess  # most launches never need it

    # Leaving a scheduler's cgroup would take the job out of its limits and its clean-up.
    if "SLURM_JOB_ID" in os.environ or not os.path.isdir("/run/systemd/system"):
        return None
    for manager in ["--user", "--system"] if os.geteuid() == 0 else ["--user"]:
        command = ["systemd-run", manager, "--scope", "--quiet", "--collect", "--property=Delegate=yes", "--"]
        try:
            subprocess.run(
                [*command, "true"],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_TIMEOUT_SECONDS,
                check=True,
            )
        except (OSError, subprocess.SubprocessError):
            continue
        return command
    return None


def logout_risks(user_id: int, has_own_shm: bool = False, root: str = "") -> list[str]:
    """What logind will do to a detached job of this user's, each with its remedy."""
    if not os.path.isdir(f"{root}/run/systemd/seats"):
        return []
    user = next((entry.pw_name for entry in pwd.getpwall() if entry.pw_uid == user_id), str(user_id))
    settings = _logind_settings(root)
    lingers = os.path.exists(f"{root}/var/lib/systemd/linger/{user}")
    with open(f"{root}/proc/self/cgroup") as memberships:
        cgroup = memberships.read()
    if "/user.slice/" not in cgroup:
        return []
    linger = f"`loginctl enable-linger {user}`"
    risks = []
    if f"/user@{user_id}.service/" in cgroup:
        if not lingers:
            risks.append(f"systemd will end this job when you log out. To keep it, run {linger}.")
    elif _kills_at_logout(user, settings):
        risks.append(
            "logind will end this job when you log out (KillUserProcesses). To keep it, run "
            f"{linger} and start it with `systemd-run --user --scope tacho run …`."
        )
    removes_shm = _is_yes(settings.get("RemoveIPC", "yes")) and user_id >= _MIN_REGULAR_UID
    if removes_shm and not lingers and not has_own_shm:
        risks.append(
            "logind will delete the job's shared memory when you log out (RemoveIPC), which breaks "
            f"DataLoader workers. To keep it, run {linger}, or give the job its own with --shm."
        )
    return risks


def _kills_at_logout(user: str, settings: dict[str, str]) -> bool:
    if user in settings.get("KillExcludeUsers", "root").split():
        return False
    only = settings.get("KillOnlyUsers", "").split()
    return user in only if only else _is_yes(settings.get("KillUserProcesses", "no"))


def _logind_settings(root: str) -> dict[str, str]:
    mains = [path for folder in _CONFIG_FOLDERS for path in glob(f"{root}{folder}/logind.conf")]
    drop_ins = {
        os.path.basename(path): path
        for folder in _CONFIG_FOLDERS
        for path in glob(f"{root}{folder}/logind.conf.d/*.conf")
    }
    defaults: dict[str, str] = {}
    settings: dict[str, str] = {}
    for path in [*mains[-1:], *(drop_ins[name] for name in sorted(drop_ins))]:
        if os.access(path, os.R_OK):
            with open(path, errors="replace") as file:
                for commented, key, value in re.findall(r"(?m)^[ \t]*(#?)(\w+)[ \t]*=(.*)$", file.read()):
                    # Distributions differ, and ship their own defaults as commented lines.
                    (defaults if commented else settings)[key] = value.strip()
    return defaults | settings


def _is_yes(value: str) -> bool:
    return value.lower() in ("1", "y", "yes", "t", "true", "on")
