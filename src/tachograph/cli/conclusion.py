"""The last step of `tacho run`, in a process of its own: prints the verdict and runs `--on-exit`.

A recorder that outlives an upgrade still calls this module, so its path and its input must stay readable.
"""

from __future__ import annotations

import json
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from tachograph.cli import verdict_text
from tachograph.common.log import warn
from tachograph.diagnosis.diagnose import diagnosis_of
from tachograph.record import events
from tachograph.record.run import Recording, StoredRun

_ON_EXIT_SECONDS = 60


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    outcome = json.load(sys.stdin)
    ending = events.from_json(outcome["ending"])
    assert ending
    run_folder = Path(outcome["run_folder"])
    run = StoredRun(run_folder, run_folder.name, outcome["name"], outcome["about"]["started_at"])
    recording = Recording.ended(outcome["folder"], outcome["about"], ending)
    try:
        diagnosis = diagnosis_of(run, [recording])
    except Exception as error:  # whoever waits for a notification must still get one
        warn(f"cannot read the record ({error!r})")
        diagnosis = diagnosis_of(run, [Recording.ended(None, outcome["about"], ending)])
    if diagnosis.verdict.cause != "start_failed":  # whose reason has been told already
        with suppress(OSError):
            print(verdict_text.after_run(diagnosis), file=sys.stderr, flush=True)
    if outcome["on_exit"]:
        notify(outcome["on_exit"], verdict_text.as_json(diagnosis.verdict) + "\n")


def notify(command: str, verdict: str) -> None:
    try:
        # Stdout is the job's alone.
        subprocess.run(
            command, shell=True, input=verdict.encode(), stdout=2, timeout=_ON_EXIT_SECONDS, check=True
        )
    except subprocess.CalledProcessError as error:
        warn(f"the --on-exit command failed with code {error.returncode}")
    except subprocess.TimeoutExpired:
        warn(f"the --on-exit command was ended after {_ON_EXIT_SECONDS} s")
