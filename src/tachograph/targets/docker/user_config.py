"""The two things that depend on the user's Docker configuration: which daemon it is, and pulling an image.

Contexts, logins and credential helpers are left to Docker's own code. That is its SDK where it is installed,
and otherwise the `docker` command.
"""

from __future__ import annotations

import os
import shutil
import subprocess
from collections.abc import Iterator

from tachograph.common.errors import TachoError
from tachograph.targets.docker.engine import ANSWER_SECONDS, DockerApiError, Json


def find_address() -> str:
    """The daemon's address, as the `docker` command would choose it."""
    address = os.environ.get("DOCKER_HOST") or (_context_by_sdk() if _has_sdk() else _context_by_command())
    if not address.startswith("unix://"):
        raise TachoError(
            f"the Docker daemon at {address} is not on a socket of this machine, so it cannot mount this "
            "machine's folders: use --target ssh://HOST with --image, which runs the job in Docker there"
        )
    return address


def pull(address: str, name: str) -> Iterator[Json]:
    """Pulls an image, and yields Docker's progress messages. Only the SDK's count bytes."""
    for message in _pull_by_sdk(address, name) if _has_sdk() else _pull_by_command(address, name):
        if "error" in message:
            raise DockerApiError(message["error"])
        yield message


def _has_sdk() -> bool:
    try:
        from docker import APIClient  # noqa: F401  # a project's own folder `docker` can be imported too
    except ImportError:
        return False
    return True


def _context_by_sdk() -> str:
    from docker.context import ContextAPI

    context = ContextAPI.get_context(os.environ.get("DOCKER_CONTEXT"))
    if context is None:
        raise TachoError("the chosen Docker context does not exist: see `docker context ls`")
    return str(context.Host).removeprefix("http+")


def _context_by_command() -> str:
    command = _command("context", "inspect", "--format", "{{.Endpoints.docker.Host}}")
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise TachoError(f"cannot tell where Docker is ({done.stderr.strip()}): see `docker context ls`")
    return done.stdout.strip()


def _pull_by_sdk(address: str, name: str) -> Iterator[Json]:
    from docker import APIClient

    try:
        yield from APIClient(address, timeout=ANSWER_SECONDS).pull(name, stream=True, decode=True)
    except Exception as error:  # its own, and those of requests and urllib3, have no other base
        yield {"error": str(getattr(error, "explanation", None) or error)}


def _pull_by_command(address: str, name: str) -> Iterator[Json]:
    command = _command("--host", address, "pull", "--", name)
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as child:
        line = ""
        try:
            for line in child.stdout or ():
                layer, _, status = line.strip().partition(": ")
                yield {"id": layer, "status": status}
        except BaseException:
            child.kill()
            raise
    if child.returncode:
        yield {"error": line.strip().removeprefix("Error response from daemon: ")}


def _command(*arguments: str) -> list[str]:
    if not shutil.which("docker"):
        raise TachoError(
            f"{os.uname().nodename} has no `docker` on its PATH: install Docker there, or leave out the "
            "image. Where tacho itself is installed, `pip install '.[docker]'` replaces the command"
        )
    return ["docker", *arguments]
