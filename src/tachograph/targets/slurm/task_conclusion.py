"""The last step of srun's first task, in place of `cli.conclusion`: stores why Slurm ended it, if it did."""

from __future__ import annotations

import json
import sys
from contextlib import suppress
from pathlib import Path

from tachograph.common.errors import TachoError
from tachograph.record import events
from tachograph.record.run import Recording, StoredRun
from tachograph.targets.slurm import endings


def main() -> None:
    outcome = json.load(sys.stdin)
    if outcome["folder"] and (ending := events.from_json(outcome["ending"])):
        with suppress(TachoError, OSError):  # the store has gone, as the launcher will say
            run = StoredRun.open(Path(outcome["run_folder"]))
            endings.examine(run, [Recording.ended(outcome["folder"], outcome["about"], ending)])
