"""What the agent keeps in a real cluster, from its start to its end."""

import signal
from pathlib import Path

import pytest
import yaml

from tachograph.agent import plugin
from tachograph.agent.publisher import SLICES
from tachograph.cluster.api import Api, ApiError
from tachograph.cluster.claims import DRIVER, PREFIX
from tachograph.targets.kubernetes.gpus import listing
from tests.rigs import agent, nvidia_cdi, nvml
from tests.rigs.control_plane import until

FIRST, SECOND = nvml.uuid(0), nvml.uuid(1)


def path_of(one):
    return f"{SLICES}/{one['metadata']['name']}"


def killed(process):
    process.kill()
    process.wait()


def test_the_daemon_set_mounts_the_driver_s_own_folder_where_kubelet_has_it():
    pod = yaml.safe_load((agent.DEPLOY / "daemonset.yaml").read_text())["spec"]["template"]["spec"]
    folder = str(plugin.own_folder(Path("/var/lib/kubelet")))
    assert pod["volumes"][0]["hostPath"]["path"] == folder
    assert pod["containers"][0]["volumeMounts"][0]["mountPath"] == folder
    assert pod["nodeSelector"] == {f"{PREFIX}/share-gpus": "true"}


def test_publishes_at_its_start_and_deletes_only_its_own_at_its_stop(cluster, node, new_node):
    neighbour = new_node()
    neighbour.start()
    other_driver = cluster.api.create(SLICES, agent.foreign_slice(node.name, "nic.example.com"))
    node.driver.set(reserved_mib=500)
    process = node.start()

    (device,) = node.slices()[SECOND]["spec"]["devices"]
    assert device["allowMultipleAllocations"]
    assert {name: amount["value"] for name, amount in device["capacity"].items()} == {
        "memory": "81420Mi",
        "compute": "100",
    }
    assert device["attributes"]["model"] == {"string": "Fake H100"}
    assert device["attributes"]["computeCapability"] == {"version": "9.0.0"}
    assert "scheduler of Kubernetes 1.34" in node.log

    theirs = neighbour.slices()
    process.send_signal(signal.SIGTERM)
    assert process.wait() == 0
    assert node.slices() == {}
    assert not list((node.folder / "plugins_registry").iterdir())
    assert neighbour.slices() == theirs
    assert cluster.api.get(path_of(other_driver)) == other_driver

    as_this_node = Api.from_kubeconfig(str(node.kubeconfig))
    for one in (theirs[FIRST], other_driver):
        with pytest.raises(ApiError, match="its own driver on its own node"):
            as_this_node.delete(SLICES, fieldSelector=f"metadata.name={one['metadata']['name']}")


def test_the_start_after_a_kill_clears_what_is_stale_and_keeps_what_is_right(new_node):
    node = new_node(gpus=3)
    killed(node.start(offering=3))
    before = node.slices()
    node.driver.set(count=2)
    node.driver.set(1, total_mib=40960)

    node.start()

    until(lambda: node.slices()[SECOND]["spec"]["pool"]["generation"] == 2)
    after = node.slices()
    assert after.keys() == {FIRST, SECOND}
    assert after[FIRST] == before[FIRST]
    assert after[SECOND]["spec"]["devices"][0]["capacity"]["memory"]["value"] == "40Gi"


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        (lambda node: node.driver.set(nvmlInitWithFlags=nvml.DRIVER_NOT_LOADED), "driver is not loaded"),
        (lambda node: (node.cdi / "nvidia.yaml").write_text("{"), "nvidia-ctk cdi generate"),
        (lambda node: (node.folder / "plugins_registry").rmdir(), "--kubelet-folder"),
    ],
    ids=["driver", "cdi", "kubelet"],
)
def test_a_failed_start_deletes_what_an_earlier_one_left(cluster, node, damage, complaint):
    cluster.api.create(SLICES, agent.foreign_slice(node.name, DRIVER))
    damage(node)

    assert node.launch().wait() == 1

    assert complaint in node.log
    assert "Traceback" not in node.log
    assert node.slices() == {}


def test_a_second_agent_leaves_the_first_alone_and_kubelet_can_refuse_the_first(node):
    first = node.start()
    before = node.slices()
    assert node.launch().wait() == 1
    assert "another agent is running" in node.log
    assert node.slices() == before

    node.register(is_accepted=False, error="unsupported version")
    assert first.wait() == 1
    assert "kubelet refused the driver: unsupported version" in node.log
    assert node.slices() == {}


def test_restores_what_someone_deletes_or_changes_and_writes_nothing_else(cluster, node):
    node.start()
    before = node.slices()
    node.driver.set(used_mib=9000, reserved_mib=3, utilization=80)
    cluster.api.patch(f"/api/v1/nodes/{node.name}", {"metadata": {"labels": {"busy": "yes"}}})

    cluster.api.delete(path_of(before[FIRST]))
    assert until(lambda: node.slices().get(FIRST))["spec"] == before[FIRST]["spec"]

    cluster.api.patch(path_of(before[SECOND]), {"spec": {"devices": [{"name": "tampered"}]}})
    assert until(lambda: node.slices().get(SECOND))["spec"]["devices"] == before[SECOND]["spec"]["devices"]
    until(lambda: len(node.writes()) >= 4)
    assert sorted(node.writes()) == ["create", "create", "create", "update"]


def test_withdraws_an_unhealthy_gpu_and_remembers_it_across_a_restart(new_node):
    node = new_node(gpus=3)
    process = node.start(offering=3)
    node.driver.set(0, xid=31)  # the application's fault
    node.driver.set(1, xid=79)
    node.driver.set(2, recovery_action=1)
    until(lambda: node.slices().keys() == {FIRST})
    assert "fell off the bus" in node.log

    def listed():
        return [(it["healthy"], it["fault"]) for it in listing(node.cluster.api) if it["node"] == node.name]

    until(lambda: [healthy for healthy, _ in listed()] == [True, False, False])
    assert "fell off the bus" in listed()[1][1]
    about_it = f"involvedObject.name={node.name},reason=GpuFaulty"
    until(lambda: "fell off the bus" in str(node.cluster.api.get("/api/v1/events", fieldSelector=about_it)))
    node.driver.set(2, recovery_action=0)  # as after a reset
    until(lambda: nvml.uuid(2) in node.slices())
    node.driver.set(2, recovery_action=1)
    until(lambda: nvml.uuid(2) not in node.slices())

    killed(process)
    node.driver.set(2, recovery_action=0)  # as after a reset
    node.launch()
    until(lambda: nvml.uuid(2) in node.slices())
    assert node.slices().keys() == {FIRST, nvml.uuid(2)}


def test_offers_nothing_while_the_driver_hangs_and_can_still_be_stopped(node):
    process = node.start("--interval", "100ms")
    node.driver.set(nvmlDeviceGetMemoryInfo_v2=nvml.HANG)
    until(lambda: not node.slices())
    assert "stopped answering" in node.log
    process.terminate()
    assert process.wait() == 0


def test_offers_whole_what_cannot_be_shared_and_nothing_that_cdi_lacks(new_node):
    node = new_node(gpus=3)
    node.driver.set(0, mig=1)
    node.driver.set(1, compute_mode=3)
    node.driver.set(2, compute_mode=2)
    instance = nvml.uuid(nvml.mig(0, 0))
    node.start(offering=1)
    assert f"({instance}) is not offered: no CDI specification" in node.log

    nvidia_cdi.write(node.cdi / "nvidia.yaml", nvml.mig(0, 0) + 1)
    until(lambda: node.slices().keys() == {instance, SECOND})
    assert not any("allowMultipleAllocations" in one["spec"]["devices"][0] for one in node.slices().values())


def test_stands_aside_while_nvidia_s_plugin_hands_out_the_same_gpus(cluster, node):
    def advertise(count):
        amounts = {"nvidia.com/gpu": count}
        status = {"status": {"capacity": amounts, "allocatable": amounts}}
        cluster.api.patch(f"/api/v1/nodes/{node.name}/status", status)

    node.start()
    advertise("2")
    until(lambda: not node.slices())
    assert "NVIDIA's device plugin (nvidia.com/gpu) also hands out" in node.log
    advertise("0")
    until(lambda: len(node.slices()) == 2)
    cluster.api.create(SLICES, agent.foreign_slice(node.name, "gpu.nvidia.com"))
    until(lambda: not node.slices())


def test_on_a_cluster_that_drops_capacity_it_says_so_and_rides_out_a_restart(ungated_cluster, nvml_library):
    cluster = ungated_cluster
    agent.install(cluster)
    with agent.node(cluster, nvml_library) as node, agent.node(cluster, nvml_library) as latecomer:
        node.start()
        until(lambda: "silently drops consumable capacity" in node.log)
        cluster.api.delete(path_of(node.slices()[FIRST]))
        until(lambda: len(node.writes()) >= 3)
        assert node.writes() == ["create"] * 3  # what the server drops is not sent over and over

        with cluster.outage():
            node.driver.set(1, recovery_action=1)
            latecomer.launch()
            until(lambda: "trying again" in node.log and "trying again" in latecomer.log)
        until(lambda: node.slices().keys() == {FIRST} and len(latecomer.slices()) == 2)

        cluster.api.delete(path_of(node.slices()[FIRST]))
        until(lambda: FIRST in node.slices())
