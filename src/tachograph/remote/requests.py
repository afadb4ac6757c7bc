"""What can be asked of a live run, answered on its machine and in its container."""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import Any

from tachograph.common.errors import TachoError
from tachograph.profiling.on_demand import ProcessQuery, WatchOptions, take_profile, take_stacks
from tachograph.record.run import StoredRun
from tachograph.targets import runs
from tachograph.targets.base import RemoteRequest


def answer(run_folder: Path, request: RemoteRequest) -> Any:
    run, kind = StoredRun.open(run_folder), request["kind"]
    if kind == "stop":
        return runs.stop_run(run, request["grace"])
    if kind == "signal":
        return runs.signal_run(run, request["number"])
    query = ProcessQuery(str(run_folder), request["pid"], request["pattern"])
    if kind == "stacks":
        return [dump.as_answer() for dump in take_stacks(query)]
    return take_profile(query, request["window"] and WatchOptions(**request["window"])).as_answer()


def main() -> None:
    """Answers one request in a container. The arguments are the run's folder, and the request as JSON."""
    try:
        reply = {"answer": answer(Path(sys.argv[1]), json.loads(sys.argv[2]))}
    except (TachoError, OSError) as error:
        reply = {"error": str(error)}
    print(json.dumps(reply))
