"""Jobs on the real kubelet. Each is dense, since a pod in the emulated guest is costly."""

import json

import pytest

from tachograph.common.units import GIB, MIB
from tachograph.record.events import GpuGranted, JobExited, JobStarted
from tachograph.targets.kubernetes import status
from tests.helpers.kubernetes import MEETING, User
from tests.rigs import agent, kubelet

pytestmark = [pytest.mark.kubelet, pytest.mark.timeout(1500)]

TIMEOUT_SECONDS = 900
ON_THE_GUEST = {"nodeSelector": {"kubernetes.io/hostname": kubelet.NODE}}

# The second rank's worker leaks, while the first waits for that rank.
RANKS = f"""{MEETING}\
if rank == 0:
    socket.create_server(("", address[1])).accept()[0].recv(1)
    raise RuntimeError("Connection closed by peer")
link = link_to_first()
def load():
    kept.append(b"x" * 2_000_000)
kept = []
if os.fork() == 0:
    while not [name for name in os.listdir(os.path.dirname(os.environ["TACHO_MARKS"])) if name == "heap"]:
        time.sleep(0.5)
    for _ in range(200):
        load()
        time.sleep(0.1)
os.wait()
"""

SERVER = """\
import os, time
table = b"x" * 40_000_000
print(os.getuid(), os.statvfs("/dev/shm").f_blocks * 4096, os.environ["TACHO_GPU_GRANT"], flush=True)
time.sleep(1500)
"""


def test_a_group_kill_in_one_of_two_pods_is_explained_the_next_morning(real_cluster, tacho):
    with real_cluster.namespace() as namespace:
        user = User(real_cluster, namespace, tacho)
        job = user.job(RANKS, nodes=2, resources={"memory": "192Mi"}, kubernetes=ON_THE_GUEST)
        assert tacho(*job, "--detach", timeout=TIMEOUT_SECONDS).returncode == 0
        real_cluster.until(lambda: sum(map(status.has_ended, user.pods())) == 2, TIMEOUT_SECONDS)

        verdict = tacho.why()
        killed = max(tacho.recordings(), key=lambda found: found.place.node)
        # The recorder died with the job.
        assert not killed.first(JobExited) and (killed.folder / "heap_post_mortem").exists()
        assert (verdict["cause"], verdict["exit_code"], verdict["rank"]) == ("oom_kill", 137, 1)
        assert verdict["evidence"]["node"].startswith(f"Rank 1 on {kubelet.NODE} ")
        assert verdict["peak"]["memory_limit"] == 192 * MIB
        culprit = verdict["culprits"][0]
        assert culprit["source"] == 'kept.append(b"x" * 2_000_000)'
        assert culprit["source"] in RANKS.splitlines()[culprit["line"] - 1]
        assert verdict["victim"]["pid"] == culprit["pid"] != killed.first(JobStarted).pid
        assert tacho("rm", "job").returncode == 0
        user.assert_nothing_is_left()


def test_a_restricted_job_with_a_gpu_share_is_followed_profiled_and_stopped(real_cluster, tacho):
    with agent.in_guest(real_cluster), real_cluster.namespace("restricted") as namespace:
        user = User(real_cluster, namespace, tacho)
        resources = {"gpuMemory": "20Gi", "shm": "32Mi"}
        run = tacho.start(
            *user.job(SERVER, resources=resources, kubernetes=ON_THE_GUEST | {"runAsUser": 1000})
        )
        line = run.stdout.readline()
        assert line.startswith(f"1000 {32 * MIB} "), run.stderr.read()
        assert [gpu["memory"] for gpu in json.loads(line.split(" ", 2)[2])["gpus"]] == [20 * GIB]
        assert line in real_cluster.pod_log(namespace, user.pods()[0]["metadata"]["name"], container="job")

        profile = tacho("profile", "job", "--json", timeout=TIMEOUT_SECONDS)
        assert profile.returncode == 0, profile.stderr
        assert json.loads(profile.stdout)["lines"][0]["source"] == 'table = b"x" * 40_000_000'
        real_cluster.until(
            lambda: "time.sleep(1500)" in tacho("profile", "job", "--time").stdout, TIMEOUT_SECONDS
        )
        assert "job stopped" in tacho("stop", "job", timeout=TIMEOUT_SECONDS).stderr
        assert run.wait(TIMEOUT_SECONDS) == 143
        assert tacho.why()["cause"] == "stopped" and tacho.recordings()[0].first(GpuGranted)
        user.assert_nothing_is_left()
