"""The JSON API. Later releases keep what `stable` answers; `page` changes with the page that asks it."""

from typing import Annotated, Optional

from fastapi import APIRouter, Depends, Query, Request, Response
from pydantic import BaseModel, ConfigDict, Field

from tachograph.common.errors import TachoError
from tachograph.dashboard import captures, flames
from tachograph.dashboard.log import Log, read_log
from tachograph.dashboard.overview import Explained, Overview, RunRow, explained, overview
from tachograph.dashboard.processes import ProcessTable, process_table
from tachograph.dashboard.runs import RunList, Runs
from tachograph.diagnosis.diagnose import diagnose
from tachograph.diagnosis.verdict import Verdict
from tachograph.profiling.flame_graph import FlameGraph
from tachograph.profiling.html_page import to_json
from tachograph.profiling.on_demand import WatchOptions
from tachograph.record.run import Recording, StoredRun
from tachograph.timeline.model import GpuMeasure, Timeline
from tachograph.timeline.query import timeline

_LONGEST_WINDOW_SECONDS = 300

stable = APIRouter(prefix="/api/runs", tags=["stable"])
page = APIRouter(prefix="/page/runs", tags=["for the page: may change in any release"])


class Answer(Response):
    """Written directly: validating a timeline's points would cost more than finding them."""

    media_type = "application/json"

    def render(self, content: object) -> bytes:
        return to_json(content).encode()


def _runs(request: Request) -> Runs:
    runs: Runs = request.app.state.runs
    return runs


Shown = Annotated[Runs, Depends(_runs)]


def _run(run: str, runs: Shown) -> StoredRun:
    return runs.find(run)


TheRun = Annotated[StoredRun, Depends(_run)]


def _recordings(run: TheRun, runs: Shown) -> list[Recording]:
    return runs.recordings(run)


Recordings = Annotated[list[Recording], Depends(_recordings)]
NodeId = Annotated[
    Optional[str], Query(description="One of the run's `nodes`, by id. Default: the earliest.")
]
Seconds = Annotated[float, Query(ge=0, allow_inf_nan=False, description="Seconds since the run began.")]


class WhichProcess(BaseModel):
    model_config = ConfigDict(extra="forbid")

    pid: int = Field(gt=0)
    node: Optional[str] = None


class ProfileRequest(WhichProcess):
    seconds: float = Field(default=WatchOptions.seconds, gt=0, le=_LONGEST_WINDOW_SECONDS)
    leaks: bool = False
    exact: bool = False
    native: bool = False


@stable.get("", response_model=list[RunRow])
def list_runs(runs: Shown) -> Answer:
    """What `tacho ls --json` prints."""
    return Answer(runs.listed().runs)


@stable.get("/{run}/verdict", response_model=Verdict)
def get_verdict(runs: Shown, run: TheRun, recordings: Recordings) -> Answer:
    """What `tacho why --json` prints."""
    return Answer(runs.remembered(diagnose, run, recordings))


@page.get("", response_model=RunList)
def get_run_list(runs: Shown) -> Answer:
    return Answer(runs.listed())


@page.get("/{run}", response_model=Overview)
def get_run(runs: Shown, run: TheRun, recordings: Recordings) -> Answer:
    return Answer(runs.remembered(overview, run, recordings))


@page.get("/{run}/verdict", response_model=Explained)
def get_explained_verdict(runs: Shown, run: TheRun, recordings: Recordings) -> Answer:
    return Answer(explained(runs.remembered(diagnose, run, recordings)))


@page.get("/{run}/timeline", response_model=Timeline)
def get_timeline(
    runs: Shown,
    run: TheRun,
    recordings: Recordings,
    start: Optional[Seconds] = None,
    end: Optional[Seconds] = None,
    pixels: int = 1000,
    node: Annotated[Optional[list[str]], Query(description="The nodes to give rows for, by id.")] = None,
    measure: GpuMeasure = "gpu_utilization",
    findings: Annotated[bool, Query(description="Wait for the verdict, and mark its findings.")] = True,
) -> Answer:
    found = runs.remembered(diagnose, run, recordings).findings if findings else []
    return Answer(timeline(run, recordings, start, end, pixels, findings=found, nodes=node, measure=measure))


@page.get("/{run}/held", response_model=FlameGraph)
def get_held(run: TheRun, recordings: Recordings, at: flames.HeldAt = "peak", node: NodeId = None) -> Answer:
    return Answer(flames.held(run, recordings, node, at))


@page.get("/{run}/growth", response_model=FlameGraph)
def get_growth(
    run: TheRun,
    recordings: Recordings,
    start: Optional[Seconds] = None,
    end: Optional[Seconds] = None,
    node: NodeId = None,
) -> Answer:
    return Answer(flames.growth(run, recordings, node, start, end))


@page.get("/{run}/processes", response_model=ProcessTable)
def get_processes(recordings: Recordings, node: NodeId = None) -> Answer:
    return Answer(process_table(recordings, node))


@page.get("/{run}/log", response_model=Log)
def get_log(
    recordings: Recordings,
    node: NodeId = None,
    search: str = "",
    last: Annotated[Optional[int], Query(ge=1, description="The number of the last line wanted.")] = None,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 1000,
) -> Answer:
    return Answer(read_log(recordings, node, search, last, limit))


@page.post("/{run}/profile", response_model=captures.Capture)
def take_profile(run: TheRun, recordings: Recordings, wanted: ProfileRequest) -> Answer:
    if wanted.native and not wanted.exact:
        raise TachoError("native frames need an exact profile: ask for both")
    window = WatchOptions(wanted.seconds, wanted.leaks, wanted.exact, wanted.native)
    return Answer(captures.take(run, recordings, wanted.node, wanted.pid, window))


@page.post("/{run}/stacks", response_model=captures.Capture)
def take_stacks(run: TheRun, recordings: Recordings, wanted: WhichProcess) -> Answer:
    return Answer(captures.take(run, recordings, wanted.node, wanted.pid, None))


@page.get("/{run}/captures", response_model=list[captures.CaptureNote])
def list_captures(run: TheRun) -> Answer:
    return Answer(captures.notes(run))


@page.get("/{run}/captures/{capture}", response_model=captures.Capture)
def get_capture(run: TheRun, capture: str) -> Answer:
    return Answer(captures.read(run, capture))
