"""What every target offers."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tachograph.common.errors import TachoError
from tachograph.job.spec import Job, check_name

if TYPE_CHECKING:
    from tachograph.record.placement import Placement

# A `kind` that `remote.requests` answers, with its arguments.
RemoteRequest = dict[str, Any]

_MIN_INTERVAL_SECONDS, _MAX_INTERVAL_SECONDS = 0.01, 3600


class NotStarted(TachoError):
    """A launch that left nothing running, so another target may be tried.

    No message means that the user has been told already.
    """


class NoRoom(NotStarted):
    """A launch that was refused only because the target is full for now."""


class Unreachable(TachoError):
    """The target does not answer. Its job may be running all the same."""


@dataclass(frozen=True)
class Options:
    """How to launch and record, as opposed to what to run."""

    run_id: str | None = None
    interval: float = 1.0
    detach: bool = False
    on_exit: str | None = None
    wait: float | None = None  # for GPUs to come free
    is_followed: bool = False  # the user's tacho is not the recorder, and reads its record
    is_one_of_several: bool = False  # so having no room is no failure, and `on_exit` is not run for it
    granted: dict[str, Any] | None = None  # a GPU share that is held outside the job's container
    has_own_folder: bool = False  # the working folder is a copy that tacho made for this run
    checkout: list[str] | None = None  # a command that gives the working folder, once the GPUs are granted

    def __post_init__(self) -> None:
        check_name("run id", self.run_id)
        if not _MIN_INTERVAL_SECONDS <= self.interval <= _MAX_INTERVAL_SECONDS:
            raise TachoError("the interval must be between 10ms and 1h")


class Target(ABC):
    """A place where jobs run.

    It contacts nothing until asked. One object serves a whole process, on any thread, until `close`.
    """

    runs_on_exit = True  # otherwise the attached tacho runs it, here

    def __init__(self, url: str) -> None:
        self.url = url

    def candidates(self) -> list[str]:
        """The members of a pool, in the order in which to try them."""
        return [self.url]

    def check(self, job: Job, options: Options) -> None:
        """Refuse, without contact, what cannot run here."""
        if job.nodes > 1:
            raise TachoError(
                f"{self.url} is one machine: use a k8s:// target for --nodes, "
                "or start each node with the same --run-id"
            )
        if job.mounts and not job.image:
            raise TachoError("mounts need a container: give an image, or leave them out")

    def describe(self, job: Job, options: Options) -> str:
        """What `launch` would send."""
        return json.dumps({"target": self.url, "job": job.as_json()}, indent=2)

    @abstractmethod
    def launch(self, job: Job, options: Options, placement: Placement) -> None:
        """Return once the job runs, independent of this process. The job has its name, and `options` its id.

        A second call for one placement must not start it again. `placement.save()` comes before
        anything that could start it; until then, and after `NotStarted`, the run is taken not to exist.
        """

    @abstractmethod
    def pull(self, placement: Placement, wait_seconds: float = 0) -> bool:
        """Bring the run's folder up to date, waiting so long for news. Returns whether more may come."""

    @abstractmethod
    def ask(self, placement: Placement, request: RemoteRequest) -> list[Any]:
        """The answers of the live nodes, or of `request["node"]`, each given beside the job."""

    def fetch_outputs(self, placement: Placement) -> None:  # noqa: B027
        """Bring the outputs back, where the job has a working folder of its own."""

    def remove(self, placement: Placement) -> None:  # noqa: B027
        """Delete what an ended run has left on the target."""

    @abstractmethod
    def gpus(self) -> list[dict[str, Any]]:
        """The target's GPUs, as `tacho gpus --json` lists them."""

    def close(self) -> None:  # noqa: B027
        pass
