"""The agent as deploy/'s DaemonSet, on the real kubelet and containerd."""

import json

import pytest

from tachograph.cluster.claims import template_spec
from tachograph.common.units import GIB
from tachograph.gpus.grant import Grant
from tachograph.gpus.variables import JAX
from tests.rigs import agent, kubelet, nvml

pytestmark = [pytest.mark.kubelet, pytest.mark.timeout(1500)]

JOB = """
import ctypes, glob, json, os, time
ctypes.CDLL("libnvidia-ml.so.1")
print(json.dumps({"env": dict(os.environ), "devices": sorted(glob.glob("/dev/nvidia*"))}), flush=True)
time.sleep(600)
"""
UNPRIVILEGED = {
    "runAsUser": 1000,
    "runAsNonRoot": True,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}


def test_a_pod_gets_its_share_through_cdi_and_is_held_to_it_across_kubelet_s_restart(real_cluster):
    cluster = real_cluster

    def slice_uids():
        return {one["metadata"]["uid"] for one in agent.slices_of(cluster, kubelet.NODE).values()}

    def agent_log():
        return cluster.pod_log(agent.ACCOUNT[0], agent.pods(cluster)[0]["metadata"]["name"])

    def state():
        status = cluster.api.get(f"/api/v1/namespaces/{namespace}/pods/job")["status"]
        return status.get("containerStatuses", [{}])[0].get("state", {})

    with agent.in_guest(cluster, "--grace", "2s"), cluster.namespace("restricted") as namespace:
        command = ["python3", "-c", JOB, namespace]
        share = template_spec(1, 21 * GIB, 25)
        agent.create_pod(cluster, namespace, "job", share, command=command, securityContext=UNPRIVILEGED)
        cluster.until(lambda: state().keys() & {"running", "terminated"})
        seen = json.loads(cluster.until(lambda: cluster.pod_log(namespace, "job")))

        (portion,) = Grant.from_json(json.loads(seen["env"]["TACHO_GPU_GRANT"])).gpus
        index = [nvml.uuid(0), nvml.uuid(1)].index(portion.uuid)
        assert (portion.memory, portion.compute) == (21 * GIB, 25)
        assert seen["devices"] == [f"/dev/nvidia{index}", "/dev/nvidiactl"]
        assert (seen["env"]["TACHO_GPU_UUIDS"], seen["env"][JAX]) == (portion.uuid, "0.25")

        # Kubelet deletes a node's slices when it starts.
        before = slice_uids()
        cluster.restart_kubelet()
        cluster.until(lambda: len(slice_uids() - before) == kubelet.GPUS)
        cluster.until(lambda: agent_log().count("registered with kubelet") == 2)
        assert "running" in state()

        pid = int(cluster.shell(f"pgrep --uid 1000 --full {namespace}"))
        cluster.driver.set(index, process=(pid, 22 * GIB))
        # As its container's first process, it does not die of SIGTERM.
        assert cluster.until(lambda: state().get("terminated"))["exitCode"] == 137
        cluster.driver.set(index, process=(pid, 0))
        assert "GpuShareExceeded" in cluster.kubectl("get", "events", "--namespace", namespace)
        cluster.until(lambda: f"released {namespace}/job" in agent_log())

    assert slice_uids() == set()
