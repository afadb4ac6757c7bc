"""The last step of `tacho run`, in a process of its own: prints the verdict and runs `--on-exit`."""

from __future__ import annotations

import json
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from tachograph.cli import verdict_text
from tachograph.diagnosis.diagnose import diagnose
from tachograph.record.run import Recording, Run
from tachograph.recorder.voice import say

_ON_EXIT_SECONDS = 60


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    outcome = json.load(sys.stdin)
    run_folder = Path(outcome["run_folder"])
    run = Run(run_folder, run_folder.name, outcome["name"], outcome["about"]["started_at"])
    recording = Recording.ended(outcome["folder"], outcome["about"], outcome["ending"])
    try:
        verdict = diagnose(run, [recording])
    except Exception as error:  # whoever waits for a notification must still get one
        say(f"cannot read the record ({error!r})")
        verdict = diagnose(run, [Recording.ended(None, outcome["about"], outcome["ending"])])
    if verdict.cause != "start_failed":  # whose reason has been told already
        with suppress(OSError):
            print(verdict_text.after_run(verdict), file=sys.stderr, flush=True)
    if outcome["on_exit"]:
        notify(outcome["on_exit"], verdict_text.as_json(verdict) + "\n")


def notify(command: str, verdict: str) -> None:
    try:
        # Stdout is the job's alone.
        subprocess.run(
            command, shell=True, input=verdict.encode(), stdout=2, timeout=_ON_EXIT_SECONDS, check=True
        )
    except subprocess.CalledProcessError as error:
        say(f"the --on-exit command failed with code {error.returncode}")
    except subprocess.TimeoutExpired:
        say(f"the --on-exit command was ended after {_ON_EXIT_SECONDS} s")
