"""Real kills on cgroup v2, and Yama. One boot of the guest serves every test, since it is slow."""

import json
import shlex
import shutil
import sys

import pytest

from tachograph.common.errors import START_FAILED_CODE
from tests.helpers import jobs
from tests.helpers.command import TACHO, kinds
from tests.helpers.steady_jobs import STEADY_LEAK, awaiting_samples, findings
from tests.rigs import guest
from tests.rigs.portable import SYSTEM_PYTHON

pytestmark = pytest.mark.timeout(1600)

FORKS = """
def in_the_child(): await_samples(12)
if os.fork(): os.wait()
else: in_the_child()
"""
SCRIPT = f"""
cd /mnt
export TACHO_HOME=/tmp/home
tacho={shlex.quote(TACHO)} python={shlex.quote(sys.executable)} C=/sys/fs/cgroup
echo +memory +cpu +pids > $C/cgroup.subtree_control
inside() {{ group=$1; shift; sh -c 'echo $$ > $0/cgroup.procs; exec "$@"' $C/$group "$@"; }}
keep() {{ echo $? > $1.code; cp -r $TACHO_HOME/runs/* $1; rm -r $TACHO_HOME/runs; }}
own_pids="unshare --pid --fork --mount-proc"
limits='cat /sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)/{{memory,cpu}}.max'
limited() {{ inside $1 $tacho run --memory 64Mi --cpus 0.9 bash -c "$limits; exec $python hog.py"; }}

mkdir $C/pod; echo 120M > $C/pod/memory.max; echo 1 > $C/pod/memory.oom.group
inside pod $tacho run $python leak.py; code=$?
$tacho why  # only on this boot can it find the kill in the kernel log
(exit $code); keep group

mkdir -p $C/job/step/task
for level in job job/step; do echo +memory > $C/$level/cgroup.subtree_control; done
echo 120M > $C/job/memory.max; echo 400M > $C/job/step/memory.max
inside job/step/task $own_pids $tacho run $python parent.py; keep worker

$tacho run $python hog.py; keep host
mkdir $C/roomy; echo 4G > $C/roomy/memory.max
inside roomy $own_pids $tacho run $python hog.py; keep host_unlogged

mkdir $C/alone
limited alone > alone.out; keep alone

mkdir $C/shared; inside shared sleep 600 &
inside shared $tacho run --memory 64Mi true 2> shared.err; keep shared

echo 1 > /proc/sys/kernel/yama/ptrace_scope
chmod a+rx /mnt; mkdir -m 777 /tmp/nobody
as_nobody() {{
    HOME=/tmp/nobody TACHO_HOME=/tmp/nobody PYTHONPATH=/mnt/portable \\
        setpriv --reuid=65534 --regid=65534 --clear-groups {SYSTEM_PYTHON} -m tachograph "$@"
}}
as_nobody run {SYSTEM_PYTHON} forks.py; TACHO_HOME=/tmp/nobody keep yama
as_nobody run --no-heap {SYSTEM_PYTHON} forks.py; TACHO_HOME=/tmp/nobody keep yama_refuses

mkdir -p $C/user/{{manager,login}} /run/systemd/system /run/user/0
echo +memory +cpu > $C/user/cgroup.subtree_control
export XDG_RUNTIME_DIR=/run/user/0
inside user/manager /lib/systemd/systemd --user --unit=basic.target &
for i in $(seq 1000); do [ -S $XDG_RUNTIME_DIR/systemd/private ] && break; sleep 0.2; done
inside user/login sleep 600 &
limited user/login > scope.out; keep scope
"""


@pytest.fixture(scope="module")
def results(tmp_path_factory, portable_tacho):
    shared = tmp_path_factory.mktemp("guest")
    shutil.copytree(portable_tacho, shared / "portable")
    scripts = {
        "leak.py": STEADY_LEAK.format(seconds_per_mib=0.15),
        "hog.py": jobs.LEAK.format(steps=400, mib=8, pause=0.1),
        "parent.py": jobs.with_hogging_worker("sys.exit(1)")[-1],
        "forks.py": FORKS,
    }
    for name, code in scripts.items():
        # Under emulation, the sampler takes seconds to start.
        (shared / name).write_text(awaiting_samples("await_samples(4)\n" + code))
    print(guest.run(SCRIPT, shared, seconds=1500))
    return shared


@pytest.fixture
def outcome(results, tacho):
    """The exit code and the verdict, which is far quicker to work out here than in the guest."""
    return lambda name: (int((results / f"{name}.code").read_text()), tacho.why(results / name))


def test_a_group_kill_takes_the_recorder_and_is_still_explained(outcome):
    code, verdict = outcome("group")
    assert (code, verdict["cause"], verdict["exit_code"]) == (137, "oom_kill", None)
    assert verdict["evidence"]["limit"].startswith("120 MiB")
    assert "leak.py" in verdict["evidence"]["victim"]
    assert verdict["culprits"][0]["source"].startswith("kept.append(")
    assert findings(verdict) == {"memory_growth"}


def test_v2_gives_pressure_and_the_kernels_peak(results, tacho):
    metrics = {row["metric"] for row in tacho.rows(results / "group", "--all")}
    assert {"cgroup_pressure_memory_usec", "cgroup_memory_peak", "cgroup_memory_working_set"} <= metrics


def test_a_workers_kill_at_an_ancestors_limit_with_only_the_counter(outcome):
    code, verdict = outcome("worker")
    assert (code, verdict["cause"]) == (1, "oom_kill")
    assert verdict["evidence"]["limit"].startswith("120 MiB")
    assert "child_oom_kill" in kinds(verdict)


@pytest.mark.parametrize("name", ["host", "host_unlogged"])
def test_a_host_wide_kill(outcome, name):
    code, verdict = outcome(name)
    assert (code, verdict["cause"]) == (137, "oom_kill")
    assert verdict["evidence"]["limit"].startswith("The host's whole")
    assert "hog.py" in verdict["evidence"]["victim"]


@pytest.mark.parametrize("name", ["alone", "scope"])
def test_limits_in_a_child_cgroup_and_in_a_systemd_scope(results, outcome, name):
    code, verdict = outcome(name)
    assert (results / f"{name}.out").read_text().split() == [str(64 << 20), "90000", "100000"]
    assert (code, verdict["cause"]) == (137, "oom_kill")
    assert "set by --memory" in verdict["evidence"]["limit"]


def test_a_limit_that_cannot_be_set_is_refused(results, outcome):
    code, verdict = outcome("shared")
    assert (code, verdict["cause"]) == (START_FAILED_CODE, "start_failed")
    assert "other processes share" in (results / "shared.err").read_text()


def test_an_ordinary_user_has_stacks_under_yama_of_forks_too(results, tacho):
    profile = json.loads(tacho("profile", results / "yama", "--time", "--all-threads", "--json").stdout)
    assert "in_the_child" in {frame["function"] for it in profile["stacks"] for frame in it["stack"]}
    assert len(profile["processes"]) == 2


def test_without_the_library_yama_forbids_them_and_the_verdict_has_the_remedy(outcome):
    code, verdict = outcome("yama_refuses")
    assert (code, verdict["hotspots"]) == (0, [])
    assert any("Yama" in it and "--no-heap" in it for it in verdict["unseen"])
