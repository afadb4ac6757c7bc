"""Has the verdict given by a process whose failure cannot touch the job's exit status."""

from __future__ import annotations

import json
import os
import signal
import time
from contextlib import suppress
from typing import Any

from tachograph.common.errors import START_FAILED_CODE, TachoError, exit_code_for
from tachograph.common.log import move_to_the_end, warn
from tachograph.recorder import on_exit
from tachograph.recorder.plan import Plan
from tachograph.recorder.spawn import ENDING_SIGNALS, TERMINATING_SIGNALS, Inheritance

# A scheduler that ends a job often signals more than once, and that is when the verdict is wanted most.
_AFTER_TERMINATION_SECONDS = 10


def conclude(plan: Plan, inheritance: Inheritance, outcome: dict[str, Any]) -> None:
    """Runs `plan.after` with the outcome. If that fails, as after an uninstall, the hook still runs."""
    move_to_the_end()
    os.set_inheritable(2, True)  # where it was closed, Python would print the verdict to stdout
    try:
        source, sink = os.pipe()
        pid = inheritance.spawn(plan.after, dict(os.environ), {0: source}, blocked=TERMINATING_SIGNALS)
        os.close(source)
        with suppress(BrokenPipeError), open(sink, "w") as pipe:
            json.dump(outcome, pipe)
        if not (status := _wait(pid)):
            return
        if status != START_FAILED_CODE:  # or it has said why
            warn(f"no verdict (its process ended with status {status}); try `tacho why {plan.name}`")
    except (OSError, TachoError) as error:
        warn(f"no verdict ({str(error).partition('. ')[0]}); try `tacho why {plan.name}`")
    if plan.on_exit:
        verdict = json.dumps(_bare_verdict(plan, outcome), indent=2)
        on_exit.notify(plan.on_exit, verdict + "\n", outcome["is_terminating"])


def _wait(pid: int) -> int | None:
    """The process's status, or None if we were told to end it."""
    deadline = None
    while not (child := os.waitpid(pid, os.WNOHANG))[0]:
        awaited = [signal.SIGCHLD, *ENDING_SIGNALS]
        if deadline is None:
            info: signal.struct_siginfo | None = signal.sigwaitinfo(awaited)
        else:
            info = signal.sigtimedwait(awaited, max(0, deadline - time.monotonic()))
        if info and info.si_signo != signal.SIGCHLD and signal.getsignal(info.si_signo) == signal.SIG_IGN:
            continue  # as under nohup
        if info is None or info.si_signo == signal.SIGINT:
            os.kill(pid, signal.SIGKILL)
            return None
        if info.si_signo in TERMINATING_SIGNALS:
            deadline = deadline or time.monotonic() + _AFTER_TERMINATION_SECONDS
    status = os.waitstatus_to_exitcode(child[1])
    return None if status == -signal.SIGINT else status


def _bare_verdict(plan: Plan, outcome: dict[str, Any]) -> dict[str, Any]:
    """The verdict's first fields, from the exit status alone."""
    ending = outcome["ending"]
    status = ending.get("status")
    if status is None:
        cause, summary = ("start_failed" if "reason" in ending else "lost"), "No exit status is known."
    elif status < 0:
        cause, summary, status = "signal", f"Ended by signal {-status}.", exit_code_for(-status)
    else:
        cause, summary = ("error" if status else "ok"), f"Ended with exit code {status}."
    return {
        "run": os.path.basename(plan.run_folder),
        "name": plan.name,
        "node": outcome["about"]["place"]["node"],
        "cause": cause,
        "exit_code": status,
        "duration": ending["time"],
        "summary": summary,
        "advice": None,
        "findings": [],
        "unseen": ["anything but the exit status (the record could not be judged)"],
    }
