"""Runs the programs of `tests/real_jobs`. Each prints a `result`, and misbehaves as its argument says."""

import re
import subprocess
import sys
from pathlib import Path

from tests.helpers.steady_jobs import findings
from tests.rigs.confinement import cache_libraries

PROGRAMS = Path(__file__).parents[1] / "real_jobs" / "programs"
TIMEOUT_SECONDS = 240


def script(name, *arguments):
    return [sys.executable, str(PROGRAMS / name), *arguments]


def marked(name, mark):
    """The place of the line that ends with `# mark`."""
    lines = (PROGRAMS / name).read_text().splitlines()
    [number] = [number for number, line in enumerate(lines, 1) if line.endswith(f"# {mark}")]
    return str(PROGRAMS / name), number


def blamed(verdict):
    return [(line["file"], line["line"]) for line in verdict["culprits"]]


def _results(done):
    assert done.returncode == 0, done.stderr
    return re.findall(r"^result .*", done.stdout, re.MULTILINE)


class Jobs:
    def __init__(self, tacho, confine, scratch):
        self.tacho, self.confine, self.env = tacho, confine, tacho.env
        self.done, self.output = None, ""
        self.env |= {"TMPDIR": scratch, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}

    def verdict(self, command, memory, within=None):
        """`within` is a prefix that sets the limit itself."""
        flags = [] if within else ["--memory", memory]
        cache_libraries()
        # The outer cgroup ends whatever the job leaves behind.
        done = self.tacho.run(command, *flags, within=within or self.confine(), timeout=TIMEOUT_SECONDS)
        self.done, self.output = done, done.stdout + done.stderr
        print(done.stdout[-2000:], done.stderr[-5000:])
        return self.tacho.why()

    def check_healthy(self, command, memory):
        plain = subprocess.run(
            [*self.confine(memory=memory), *command],
            env=self.env,
            cwd=self.tacho.folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=TIMEOUT_SECONDS,
        )
        verdict = self.verdict(command, memory)
        assert _results(self.done) == _results(plain) != []
        assert (verdict["cause"], findings(verdict), verdict["culprits"]) == ("ok", set(), [])
        return verdict

    def check_killed(self, command, memory, culprit, killer="kernel", **options):
        """`culprit` is a line's place, or part of the name of a library that hides its lines."""
        verdict = self.verdict(command, memory, **options)
        assert (verdict["cause"], verdict["killer"]) == ("oom_kill", killer)
        if isinstance(culprit, str):
            assert (verdict["culprits"], culprit in verdict["evidence"]["library"]) == ([], True)
        else:
            assert blamed(verdict) == ([culprit] if culprit else [])
        return verdict

    def pid(self, role):
        """Of the last process to print `pid ROLE PID`."""
        return int(re.findall(rf"pid {role} (\d+)", self.output)[-1])
