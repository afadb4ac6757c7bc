"""Answers tacho in a pod, through `exec`, as a station does over SSH."""

from __future__ import annotations

import fcntl
import os

from tachograph.recorder import linux
from tachograph.station.main import serve
from tachograph.station.pod.surroundings import Pod


def main(root: str, flags: list[str]) -> None:
    pod = Pod(root)
    linux.set_title("tacho-visitor")
    os.environ["TACHO_HOME"] = str(pod.home_on_claim if "claim" in flags else root)
    with open(f"{pod.collection}.{os.getpid()}", "w") as lock:
        if "last" in flags:  # the sidecar keeps the pod alive until this process has gone
            fcntl.flock(lock, fcntl.LOCK_EX)
            os.rename(lock.name, pod.collection)
        else:
            os.unlink(lock.name)
        serve()
