"""One user's side of the race: `racer.py FOLDER SEED REQUESTS AT_ONCE`.

Each request is the real recorder, forked from here to spare the start of a Python. Jobs write to one log
when they start and before they end, so its order shows who ran together, whatever the ledger says.
"""

import json
import os
import random
import signal
import sys
import time
from contextlib import suppress

import pynvml  # noqa: F401

import tachograph.recorder.supervisor.main  # noqa: F401  (loaded once, before the forks)
from tachograph.recorder import main
from tachograph.recorder.plan import Plan
from tachograph.system import linux

JOB = 'echo "+ $0 $TACHO_GPU_UUIDS" >> log; sleep $1; echo "- $0" >> log'


def log(line):
    with open("log", "a") as file:
        file.write(line + "\n")


def record(name, rng):
    request = {
        "count": rng.choice([1, 1, 1, 2]),
        "memory": rng.choice([None, 10 << 30, 25 << 30, 45 << 30]),
        "compute": rng.choice([None, 30, 60]),
        "mps": False,
        "wait": rng.choice([None, None, 2]),
    }
    log(f"? {name} {json.dumps(request)}")
    job, env = ["sh", "-c", JOB, name, f"{rng.uniform(0, 0.3):.2f}"], {"PATH": os.defpath}
    plan = Plan(f"{os.getcwd()}/{name}", name, job, env, ["true"], gpus=request, record=False)
    sys.argv[1] = str(linux.memory_file(json.dumps(plan._asdict()).encode()))
    main.main()


def request(name, rng):
    """Returns once every process of the run has gone."""
    linux.adopt_orphans()
    victims, delay = rng.choice(["none", "none", "none", "supervisor", "tacho", "all"]), rng.uniform(0, 0.4)
    if not (top := os.fork()):
        os.setsid()
        record(name, rng)
    if victims != "none":
        time.sleep(delay)
        pids = [top] + (helpers_of(top) if victims != "supervisor" else [])
        if victims == "all":
            log(f"- {name}")
            pids.append(-top)
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
    log(f"= {name} {os.waitstatus_to_exitcode(os.waitpid(top, 0)[1])}")
    with suppress(ChildProcessError):
        while True:
            os.wait()


def helpers_of(top):
    helpers = []
    with suppress(OSError), open(f"/proc/{top}/task/{top}/children") as children:
        for child in children.read().split():
            with open(f"/proc/{child}/comm") as name:
                if name.read().startswith(("tacho-", "job-")):
                    helpers.append(int(child))
    return helpers


folder, seed, requests, at_once = sys.argv[1], *map(int, sys.argv[2:])
os.chdir(folder)
for number in range(requests + at_once):
    if number >= at_once:
        assert os.wait()[1] == 0
    if number < requests and not os.fork():
        request(f"{seed}-{number}", random.Random(seed * 1000 + number))
        os._exit(0)
