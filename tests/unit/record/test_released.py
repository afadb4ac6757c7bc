"""A run stored in format 1 must open, whole, in every later release. Never change `tests/record/format-1`.

It is a real run over SSH, with a share of a fake GPU, whose worker leaked until the kernel killed it.
"""

import csv
import io
import json
import shutil
from pathlib import Path

import pytest


@pytest.fixture
def stored(tacho, cli):
    shutil.copytree(Path(__file__).parents[2] / "record/format-1", tacho.home / "runs/released")
    return cli


def test_its_verdict(stored):
    verdict = json.loads(stored("why", "--json", "finetune").stdout)
    assert (verdict["cause"], verdict["exit_code"], verdict["duration"]) == ("oom_kill", 1, 8.369)
    assert verdict["victim"] == {"node": "node-1", "pid": 17151, "name": "python3"}
    assert verdict["peak"] == {"memory": 200675328, "memory_limit": 192 << 20, "shm": 40960, "gpu_memory": 0}
    culprit = verdict["culprits"][0]
    assert (culprit["line"], culprit["source"]) == (6, 'cache.append(b"x" * 2_000_000)')
    assert verdict["unseen"] == []
    assert json.loads(stored("ls", "--json").stdout)[0]["target"] == "ssh://gpu-box"


@pytest.mark.parametrize(
    ("metric", "count", "highest"),
    [
        ("cgroup_memory_current", 71, 201326592),
        ("host_memory_total", 71, 25273536512),
        ("gpu_memory_total", 71, 85899345920),
        ("process_rss_anon", 139, 199106560),
    ],
)
def test_its_samples(stored, metric, count, highest):
    rows = csv.DictReader(io.StringIO(stored("export", "--format", "csv").stdout))
    values = [float(row["value"]) for row in rows if row["metric"] == metric]
    assert (len(values), max(values)) == (count, highest)


def test_its_heap_output_and_marks(stored):
    assert json.loads(stored("profile", "--json").stdout)["bytes"] == 197865472
    logs = stored("logs")
    assert (logs.stdout, logs.stderr) == ("started\n", "the worker died\n")
    trace = stored("export", "--format", "perfetto").stdout
    assert all(f"epoch {number}" in trace for number in range(3))
