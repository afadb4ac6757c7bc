"""The last step of `tacho run`, in a process of its own: prints the verdict and runs `--on-exit`.

A recorder that outlives an upgrade still calls this module, so its path and its input must stay readable.
"""

from __future__ import annotations

import json
import signal
import sys
from contextlib import suppress
from pathlib import Path

from tachograph.cli import verdict_text
from tachograph.common.log import warn
from tachograph.diagnosis.diagnose import diagnosis_of
from tachograph.record import events
from tachograph.record.run import Recording, StoredRun
from tachograph.recorder.on_exit import notify


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    outcome = json.load(sys.stdin)
    ending = events.from_json(outcome["ending"])
    assert ending
    run_folder = Path(outcome["run_folder"])
    run = StoredRun(run_folder, run_folder.name, outcome["name"], outcome["about"]["started_at"])
    folder = outcome["folder"] if outcome["folder"] and Path(outcome["folder"]).is_dir() else None
    try:
        diagnosis = diagnosis_of(run, _recordings(run, Recording.ended(folder, outcome["about"], ending)))
    except Exception as error:  # whoever waits for a notification must still get one
        warn(f"cannot read the record ({error!r})")
        diagnosis = diagnosis_of(run, [Recording.ended(None, outcome["about"], ending)])
    reference = run.id if outcome["about"].get("slurm") else None  # the jobs of an array share their name
    if diagnosis.verdict.cause != "start_failed":  # whose reason has been told already
        with suppress(OSError):
            print(verdict_text.after_run(diagnosis, reference), file=sys.stderr, flush=True)
    if outcome["on_exit"]:
        verdict = verdict_text.as_json(diagnosis.verdict) + "\n"
        notify(outcome["on_exit"], verdict, is_sheltered=outcome.get("is_terminating", False))


def _recordings(run: StoredRun, own: Recording) -> list[Recording]:
    if not own.slurm and not own.is_launcher:
        return [own]
    from tachograph.targets.slurm.endings import to_conclude  # late, so that other jobs end sooner

    return to_conclude(run, own)
