"""The bundle's entry points. This file is put at the top of the bundle, as `tacho_entry.py`.

A container or a pod keeps the bundle that it started with, and a later tacho may call into it. So these
functions keep their names and arguments from one release to the next, wherever the code behind them moves.
"""

from __future__ import annotations


def serve() -> None:
    """Answers one SSH connection."""
    from tachograph.remote import main

    main.serve()


def container_trial() -> None:
    """Imports what a job's container runs, which fails if the image's Python lacks a part of its library."""
    import tachograph.recorder.main
    import tachograph.recorder.sampler.main
    import tachograph.recorder.supervisor.main
    import tachograph.remote.container  # noqa: F401


def container_job() -> None:
    from tachograph.remote import container

    container.run()


def container_request() -> None:
    from tachograph.remote import container

    container.answer()


def pod_job(root: str, command: list[str]) -> None:
    from tachograph.remote.pod import job

    job.main(root, command)


def pod_sidecar(root: str, _: list[str]) -> None:
    from tachograph.remote.pod import sidecar

    sidecar.main(root)


def pod_exec(root: str, flags: list[str]) -> None:
    from tachograph.remote.pod import exec_handler

    exec_handler.main(root, flags)
