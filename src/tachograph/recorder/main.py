"""The recorder's entry point. Its one argument is a descriptor from which to read the plan."""

from __future__ import annotations

import json
import os
import sys

from tachograph.common.errors import START_FAILED_CODE
from tachograph.common.log import warn
from tachograph.recorder.detach import detach
from tachograph.recorder.plan import Plan
from tachograph.recorder.spawn import Inheritance
from tachograph.system import linux


def main() -> None:
    try:
        with open(int(sys.argv[1]), "rb") as source:
            plan = Plan(**json.load(source))
        code = _record(plan)
    except (OSError, MemoryError) as error:  # once the job runs, the supervisor raises nothing
        warn(f"cannot start the job ({error!r}): see `ulimit -a`")
        code = START_FAILED_CODE
    os._exit(code)  # a thread may be stuck in a store or a pipe


def _record(plan: Plan) -> int:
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
        return Supervisor(session, on_started, share).run()
    return watch(session, plan.watch_pid, on_started)
