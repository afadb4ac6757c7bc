"""A job that something else starts, and one that is not Python."""

import shlex
import sys
from pathlib import Path

import pytest

from tests.helpers import needs
from tests.helpers.heap_jobs import python
from tests.helpers.real_jobs import marked, script

BATCH_SCRIPT = """
set -eo pipefail
trap 'echo "finished with $?"' EXIT
{python} "$@" | tee train.log
"""


def shell(jobs):
    (jobs.tacho.folder / "train.sh").write_text(BATCH_SCRIPT.format(python=shlex.quote(sys.executable)))
    return ["bash", "train.sh"]


def uv(jobs):
    jobs.env["UV_CACHE_DIR"] = jobs.env["TMPDIR"] + "/uv"
    (jobs.tacho.folder / "pyproject.toml").write_text(
        '[project]\nname = "job"\nversion = "1"\nrequires-python = ">=3.10"'
    )
    # Or it takes the project from the script's path, and installs into this checkout's environment.
    flags = ["--project", str(jobs.tacho.folder), "--offline", "--python", sys.executable]
    return [str(Path(sys.executable).with_name("uv")), "run", *flags]


def conda(jobs):
    environment = Path(python("3.12")).parents[1]
    return [needs.program("micromamba"), "run", "--prefix", str(environment), "python"]


@pytest.fixture(params=[shell, *(pytest.param(each, marks=pytest.mark.heavy) for each in (uv, conda))])
def launched(request, jobs):
    return request.param(jobs) + script("word_counts.py")[1:]


def test_healthy(jobs, launched):
    jobs.check_healthy(launched, "200Mi")


def test_a_leak(jobs, launched):
    verdict = jobs.check_killed([*launched, "leak"], "200Mi", marked("word_counts.py", "leaks"))
    assert verdict["victim"]["pid"] == jobs.pid("python")


def sorting(lines, first=":"):
    pipeline = f"({first}; seq {lines}) | sort -r -S 1G | cksum | sed 's/^/result /'"
    return ["bash", "-o", "pipefail", "-c", pipeline]


def test_a_healthy_job_that_is_not_python(jobs):
    jobs.check_healthy(sorting(200_000), "100Mi")


def test_a_job_that_is_not_python_has_a_victim_and_no_line(jobs):
    # Among many kills the kernel stops logging their cgroups, and a victim is then known only by its pid.
    is_sampled = """grep -qs '"name":"sort"' "${TACHO_MARKS%/*}/sampler.jsonl" """
    verdict = jobs.check_killed(sorting(10_000_000, f"until {is_sampled}; do sleep 0.1; done"), "100Mi", None)
    assert (verdict["victim"]["name"], verdict["holders"]) == ("sort", [])
