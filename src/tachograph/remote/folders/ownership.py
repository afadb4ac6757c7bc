"""Takes back the files that a container's user has left in a working folder."""

from __future__ import annotations

from pathlib import Path

from tachograph.remote.launch import Launch


def reclaim(top: Path, users: list[Launch]) -> None:
    """Does so for a job that still runs, and for one whose monitor has not done it."""
    addresses = {
        placement.state["address"]
        for launch in users
        for placement in launch.placements()
        if placement.target == "docker"
        and (not placement.state.get("hands_back") or placement.path.with_suffix(".duty").exists())
    }
    if addresses:
        from tachograph.targets.docker import ownership
        from tachograph.targets.docker.engine import Engine

        is_in_use = any(launch.is_active() for launch in users)
        for address in addresses:
            ownership.hand_back(Engine(address), top, is_in_use)
