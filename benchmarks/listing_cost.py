"""What listing 5,000 runs costs: `python -m benchmarks.listing_cost`. It exits with 1 on a miss."""

import json
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

from tachograph.dashboard.runs import Runs
from tachograph.profiling.html_page import to_json
from tachograph.record import layout

RUNS, TARGET_CPU_SECONDS, REPEATS = 5000, 1, 3
TACHO = Path(sys.executable).with_name("tacho")


def cpu_seconds(*words):
    quiet = [(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_WRONLY, 0) for fd in (1, 2)]
    _, status, usage = os.wait4(os.posix_spawn(TACHO, [TACHO, *words], os.environ, file_actions=quiet), 0)
    assert status == 0, words
    return usage.ru_utime + usage.ru_stime


def dashboard_seconds():
    began = time.process_time()
    listed = Runs().listed()
    to_json(listed)
    assert len(listed.runs) == RUNS
    return time.process_time() - began


def main():
    with tempfile.TemporaryDirectory() as home:
        os.environ["TACHO_HOME"] = home
        cpu_seconds("run", "--", sys.executable, "-c", "import time; time.sleep(1)")
        [first] = Path(home, "runs").iterdir()
        manifest = json.loads((first / layout.MANIFEST).read_text())
        for number in range(1, RUNS):
            copy = shutil.copytree(first, first.with_name(f"copy-{number}"))
            (copy / layout.MANIFEST).write_text(json.dumps(manifest | {"id": copy.name}))
        unseen = cpu_seconds("ls")
        seen = {
            " ".join(words): min(cpu_seconds(*words) for _ in range(REPEATS))
            for words in (["ls"], ["ls", "--json"], ["ls", "--by", "user"])
        }
        seen["the dashboard's list"] = min(dashboard_seconds() for _ in range(REPEATS))
    print(f"the first ls: {unseen:.1f} s")
    for name, seconds in seen.items():
        print(f"{name}: {seconds:.2f} s, {seconds / unseen:.3f} of the first")
    sys.exit(max(seen.values()) > TARGET_CPU_SECONDS)


if __name__ == "__main__":
    main()
