"""Answers tacho in a pod, through `exec`, with the protocol that is used over SSH."""

from __future__ import annotations

import os

from tachograph.record import locks
from tachograph.remote.main import serve
from tachograph.remote.pod.shared_folder import Pod
from tachograph.system import linux
from tachograph.targets.protocol.pod_log import CLAIM, COLLECTED


def main(root: str, flags: list[str]) -> None:
    pod = Pod(root)
    if COLLECTED in flags:
        pod.collected.touch()
        return
    linux.set_title("tacho-visitor")
    os.environ["TACHO_HOME"] = str(pod.home_on_claim if CLAIM in flags else root)
    pod.exec_locks.mkdir(exist_ok=True)
    locks.hold(f"{pod.exec_locks}/{os.getpid()}")
    serve()
