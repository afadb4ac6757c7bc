"""The JSON API. Later releases keep the `stable` routes; the `page` routes change with the page."""

from typing import Annotated, Optional

from fastapi import APIRouter, Depends, Query, Request, Response
from pydantic import BaseModel, ConfigDict, Field

from tachograph.common.errors import TachoError
from tachograph.dashboard import captures, flames
from tachograph.dashboard.comparison import ComparedRuns, compared
from tachograph.dashboard.log import DEFAULT_LINES, Log, read_log
from tachograph.dashboard.overview import Explained, Overview, RunRow, blamed_node, explained, overview
from tachograph.dashboard.processes import ProcessTable, process_table
from tachograph.dashboard.runs import RunList, Runs
from tachograph.diagnosis.diagnose import diagnosis_of
from tachograph.diagnosis.diff import Side
from tachograph.diagnosis.verdict import Verdict
from tachograph.profiling.flame_graph import FlameGraph
from tachograph.profiling.html_page import to_json
from tachograph.profiling.on_demand import WatchOptions
from tachograph.record.run import Recording, StoredRun
from tachograph.timeline.lanes import Lanes, lanes
from tachograph.timeline.model import GpuMeasure, Timeline
from tachograph.timeline.query import DEFAULT_PIXELS, timeline

_MAX_PROFILE_SECONDS = 300  # the request stays open for that long
_MAX_LOG_LINES = 10_000
_MAX_PIXELS = 8000

stable = APIRouter(prefix="/api/runs", tags=["stable"])
page = APIRouter(prefix="/page/runs", tags=["for the page: may change in any release"])


class JsonResponse(Response):
    """JSON that is not checked against its model, which for a timeline would cost more than the query."""

    media_type = "application/json"

    def render(self, content: object) -> bytes:
        return to_json(content).encode()


def _runs(request: Request) -> Runs:
    runs: Runs = request.app.state.runs
    return runs


ServedRuns = Annotated[Runs, Depends(_runs)]


def _run(run: str, runs: ServedRuns) -> StoredRun:
    return runs.find(run)


RequestedRun = Annotated[StoredRun, Depends(_run)]


def _recordings(run: RequestedRun, runs: ServedRuns) -> list[Recording]:
    return runs.recordings(run)


Recordings = Annotated[list[Recording], Depends(_recordings)]
NodeId = Annotated[
    Optional[str], Query(description="One of the run's `nodes`, by id. Default: the earliest.")
]
RunTime = Annotated[float, Query(ge=0, allow_inf_nan=False, description="Seconds since the run began.")]


class WhichProcess(BaseModel):
    """A request that names one process of a run."""

    model_config = ConfigDict(extra="forbid")

    pid: int = Field(gt=0)
    node: Optional[str] = None


class ProfileRequest(WhichProcess):
    """A request to profile a live process, with the options of `tacho profile`."""

    seconds: float = Field(default=WatchOptions.seconds, gt=0, le=_MAX_PROFILE_SECONDS)
    leaks: bool = False
    exact: bool = False
    native: bool = False


@stable.get("", response_model=list[RunRow])
def list_runs(runs: ServedRuns) -> JsonResponse:
    """What `tacho ls --json` prints."""
    return JsonResponse(runs.listed().runs)


@stable.get("/{run}/verdict", response_model=Verdict)
def get_verdict(runs: ServedRuns, run: RequestedRun, recordings: Recordings) -> JsonResponse:
    """What `tacho why --json` prints."""
    return JsonResponse(runs.cached(diagnosis_of, run, recordings).verdict)


@page.get("", response_model=RunList)
def get_run_list(runs: ServedRuns) -> JsonResponse:
    return JsonResponse(runs.listed())


@page.get("/{run}", response_model=Overview)
def get_run(runs: ServedRuns, run: RequestedRun, recordings: Recordings) -> JsonResponse:
    return JsonResponse(runs.cached(overview, run, recordings))


@page.get("/{run}/verdict", response_model=Explained)
def get_explained_verdict(runs: ServedRuns, run: RequestedRun, recordings: Recordings) -> JsonResponse:
    return JsonResponse(explained(runs.cached(diagnosis_of, run, recordings)))


@page.get("/{run}/timeline", response_model=Timeline)
def get_timeline(
    runs: ServedRuns,
    run: RequestedRun,
    recordings: Recordings,
    start: Optional[RunTime] = None,
    end: Optional[RunTime] = None,
    pixels: int = DEFAULT_PIXELS,
    node: Annotated[Optional[list[str]], Query(description="The nodes to give rows for, by id.")] = None,
    measure: GpuMeasure = "gpu_utilization",
    findings: Annotated[bool, Query(description="Wait for the verdict, and mark its findings.")] = True,
) -> JsonResponse:
    found = runs.cached(diagnosis_of, run, recordings).verdict.findings if findings else []
    blamed = blamed_node(runs.cached(overview, run, recordings).run) if len(recordings) > 1 else None
    return JsonResponse(
        timeline(
            run, recordings, start, end, pixels, findings=found, nodes=node, measure=measure, blamed=blamed
        )
    )


@page.get("/{run}/held", response_model=FlameGraph)
def get_held(
    run: RequestedRun, recordings: Recordings, at: flames.HeldAt = "peak", node: NodeId = None
) -> JsonResponse:
    return JsonResponse(flames.held(run, recordings, node, at))


@page.get("/{run}/growth", response_model=FlameGraph)
def get_growth(
    run: RequestedRun,
    recordings: Recordings,
    start: Optional[RunTime] = None,
    end: Optional[RunTime] = None,
    node: NodeId = None,
) -> JsonResponse:
    return JsonResponse(flames.growth(run, recordings, node, start, end))


@page.get("/{run}/gpu-held", response_model=FlameGraph)
def get_gpu_held(run: RequestedRun, recordings: Recordings, node: NodeId = None) -> JsonResponse:
    return JsonResponse(flames.gpu_held(run, recordings, node))


@page.get("/{run}/gpu-growth", response_model=FlameGraph)
def get_gpu_growth(
    run: RequestedRun,
    recordings: Recordings,
    start: Optional[RunTime] = None,
    end: Optional[RunTime] = None,
    node: NodeId = None,
) -> JsonResponse:
    return JsonResponse(flames.gpu_growth(run, recordings, node, start, end))


@page.get("/{run}/time", response_model=FlameGraph)
def get_time(
    run: RequestedRun,
    recordings: Recordings,
    start: Optional[RunTime] = None,
    end: Optional[RunTime] = None,
    node: NodeId = None,
) -> JsonResponse:
    return JsonResponse(flames.time(run, recordings, node, start, end))


@page.get("/{run}/diff", response_model=ComparedRuns)
def get_diff(runs: ServedRuns, run: RequestedRun, recordings: Recordings, before: str) -> JsonResponse:
    earlier = runs.find(before)
    return JsonResponse(compared(Side(earlier, runs.recordings(earlier)), Side(run, recordings)))


@page.get("/{run}/lanes", response_model=Lanes)
def get_lanes(
    recordings: Recordings,
    start: Optional[RunTime] = None,
    end: Optional[RunTime] = None,
    pixels: Annotated[int, Query(ge=1, le=_MAX_PIXELS)] = DEFAULT_PIXELS,
) -> JsonResponse:
    return JsonResponse(lanes(recordings, start, end, pixels))


@page.get("/{run}/processes", response_model=ProcessTable)
def get_processes(recordings: Recordings, node: NodeId = None) -> JsonResponse:
    return JsonResponse(process_table(recordings, node))


@page.get("/{run}/log", response_model=Log)
def get_log(
    recordings: Recordings,
    node: NodeId = None,
    search: str = "",
    last: Annotated[Optional[int], Query(ge=1, description="The number of the last line wanted.")] = None,
    limit: Annotated[int, Query(ge=1, le=_MAX_LOG_LINES)] = DEFAULT_LINES,
    around: Annotated[
        Optional[int], Query(ge=1, description="The match whose neighbours are wanted.")
    ] = None,
) -> JsonResponse:
    return JsonResponse(read_log(recordings, node, search, last, limit, around))


@page.post("/{run}/profile", response_model=captures.Capture)
def take_profile(run: RequestedRun, recordings: Recordings, wanted: ProfileRequest) -> JsonResponse:
    if wanted.native and not wanted.exact:
        raise TachoError("native frames need an exact profile: ask for both")
    window = WatchOptions(wanted.seconds, wanted.leaks, wanted.exact, wanted.native)
    return JsonResponse(captures.take(run, recordings, wanted.node, wanted.pid, window))


@page.post("/{run}/stacks", response_model=captures.Capture)
def take_stacks(run: RequestedRun, recordings: Recordings, wanted: WhichProcess) -> JsonResponse:
    return JsonResponse(captures.take(run, recordings, wanted.node, wanted.pid, None))


@page.get("/{run}/captures", response_model=list[captures.CaptureNote])
def list_captures(run: RequestedRun) -> JsonResponse:
    return JsonResponse(captures.notes(run))


@page.get("/{run}/captures/{capture}", response_model=captures.Capture)
def get_capture(run: RequestedRun, capture: str) -> JsonResponse:
    return JsonResponse(captures.read(run, capture))
