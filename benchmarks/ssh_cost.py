"""A warm launch over SSH, beside a bare `ssh host true`. As root: `python -m benchmarks.ssh_cost`."""

import statistics
import subprocess
import sys
import time

from benchmarks.recorder_cost import report, store
from tests.helpers.command import TACHO
from tests.rigs import network, sshd

ROUNDS = 15
PROJECT_FILES = 200


def launch():
    """From typing the command to its return, with the job running and the folder found up to date."""
    with network.loopback_only(), store() as tacho, sshd.machine(tacho.folder / "box") as machine:
        target, project = machine.introduce(tacho), tacho.folder / "project"
        project.mkdir()
        (project / ".gitignore").write_text("__pycache__/\n*.pt\n")
        for number in range(PROJECT_FILES):
            (project / f"module{number}.py").write_text("pass\n" * 500)
        commands = {
            "ssh": ["ssh", sshd.HOST, "true"],
            "tacho": [TACHO, "run", "--target", target, "--detach", "--", "true"],
        }
        seconds = {name: [] for name in commands}
        for _ in range(1 + ROUNDS):
            for name, command in commands.items():
                began = time.perf_counter()
                subprocess.run(command, env=tacho.env, cwd=project, capture_output=True, check=True)
                seconds[name].append(time.perf_counter() - began)
                time.sleep(0.5)  # for the last job's verdict
    ours, bare = (statistics.median(seconds[name][1:]) for name in ("tacho", "ssh"))
    detail = f"{ours:.3f} and {bare:.3f} s; the first launch took {seconds['tacho'][0]:.3f} s"
    return report("a warm launch over `ssh host true`", ours / bare, 3, detail)


if __name__ == "__main__":
    sys.exit(not launch())
