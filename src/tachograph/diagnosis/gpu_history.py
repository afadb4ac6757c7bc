"""What `--gpu-memory auto` asks for."""

from __future__ import annotations

from contextlib import suppress

from tachograph.analysis.node import NodeModel
from tachograph.common.errors import TachoError
from tachograph.diagnosis.diagnose import diagnose
from tachograph.diagnosis.suggestions import gpu_memory
from tachograph.record import store

_RUNS_CONSULTED = 5  # older ones may be of other code


def needed_by(name: str) -> int:
    """The most that any of the latest runs of that name showed a need for, on one GPU."""
    needs: list[int] = []
    for run in reversed([run for run in store.all_runs() if run.name == name and not run.is_foreign]):
        with suppress(TachoError, OSError):  # a damaged run shows nothing
            recordings = run.recordings()
            cause = diagnose(run, recordings, brief=True).cause
            shown = [need for each in recordings if (need := gpu_memory(NodeModel(each), cause))]
            if shown and cause != "running":
                needs.append(max(shown))
        if len(needs) == _RUNS_CONSULTED:
            break
    if not needs:
        raise TachoError(
            f"no earlier run named {name!r} shows how much GPU memory it needs: run it once with this --name "
            "and --gpus 1, or give a size, as in --gpu-memory 20Gi"
        )
    return max(needs)
