"""`tacho bundle`, under a Python that has nothing installed, and the demos."""

import json
import subprocess
import sys

from tachograph.common.units import MIB
from tests.helpers import jobs
from tests.helpers.command import kinds


def test_one_small_file_runs_explains_and_lists_jobs(tacho, confine):
    assert tacho("bundle", "-o", "tacho.pyz").returncode == 0
    assert (tacho.folder / "tacho.pyz").stat().st_size <= 3 * MIB
    env = tacho.env | {"XDG_CACHE_HOME": "/dev/null/none", "TMPDIR": str(tacho.folder)}

    def bundled(*words, within=()):
        command = [*within, sys.executable, "-IS", "tacho.pyz", *words]
        return subprocess.run(command, env=env, cwd=tacho.folder, capture_output=True, text=True, timeout=100)

    assert bundled("run", "--", *jobs.leak(mib=4), within=confine(memory="150Mi")).returncode == 137
    assert [line["line"] for line in json.loads(bundled("why", "--json").stdout)["culprits"]] == [5]
    (tacho.folder / "job.yaml").write_text("command: [echo, hello]\n")
    assert bundled("run", "-f", "job.yaml").stdout == "hello\n"
    assert "oom_kill" in bundled("ls").stdout
    assert "the bundle leaves out" in bundled("ui").stderr
    assert "with metrics:" in bundled("demo", "hang").stderr


def test_the_slow_demo_names_its_line(tacho):
    assert "in upload" in tacho("demo", "slow").stderr
    assert "slowdown" in kinds(tacho.why())
