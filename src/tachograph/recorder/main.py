"""The recorder's entry point. Its one argument is a descriptor from which to read the plan."""

from __future__ import annotations

import json
import os
import sys

from tachograph.recorder.detach import detach
from tachograph.recorder.plan import Plan
from tachograph.recorder.spawn import Inheritance
from tachograph.system import linux


def main() -> None:
    with open(int(sys.argv[1]), "rb") as source:
        plan = Plan(**json.load(source))
    inheritance = Inheritance()
    linux.set_title(f"tacho {'run' if plan.watch_pid is None else 'watch'} {plan.name}")
    on_started = detach(plan) if plan.detach else lambda is_queued=False: None
    share = None
    if plan.gpus or plan.granted:
        from tachograph.recorder.gpu_share.job_share import JobShare

        share = JobShare(plan)
        share.ask_early()
    # Only now, so that a share is taken while they load.
    from tachograph.recorder.supervisor.main import Supervisor
    from tachograph.recorder.supervisor.session import Session
    from tachograph.recorder.supervisor.watcher import watch

    session = Session(plan, inheritance)
    if plan.watch_pid is None:
        code = Supervisor(session, on_started, share).run()
    else:
        code = watch(session, plan.watch_pid, on_started)
    os._exit(code)  # a thread may be stuck in a store or a pipe
