"""Preparing and enforcing the real scheduler's allocations, asked as kubelet asks."""

import json
import signal
import subprocess
from contextlib import ExitStack
from importlib.metadata import distribution
from pathlib import Path

import pytest
from google.protobuf import descriptor_pb2

from tachograph.agent import messages
from tachograph.agent.cdi import container_edits
from tachograph.cluster.claims import DRIVER, RESOURCE_API, template_spec
from tachograph.common.units import GIB, MIB
from tachograph.gpus.grant import Grant, Portion
from tachograph.gpus.variables import JAX, MPS_COMPUTE, MPS_MEMORY, TORCH
from tests.helpers import needs
from tests.rigs import agent, nvml
from tests.rigs.control_plane import TIMEOUT_SECONDS, until

GPU = nvml.uuid(0)
SHARE = template_spec(1, 21 * GIB, 25)
FAKE_MPS_FOLDER = Path(__file__).parents[2] / "gpus"


@pytest.fixture
def node(new_node):
    return new_node(gpus=1)


@pytest.fixture
def process_in(confine, cluster, namespace):
    """Starts a process in a cgroup named as kubelet would name the pod's."""
    with ExitStack() as cleanup:

        def start(pod, script="", spelling="pod{}"):
            uid = cluster.api.get(f"/api/v1/namespaces/{namespace}/pods/{pod}")["metadata"]["uid"]
            name = spelling.format(uid if spelling == "pod{}" else uid.replace("-", "_"))
            cgroup = Path(confine().folders["pids"], name)
            cgroup.mkdir()
            script = f"echo $$ > {cgroup}/cgroup.procs; {script}\necho; exec sleep 200"
            process = cleanup.enter_context(subprocess.Popen(["sh", "-ec", script], stdout=subprocess.PIPE))
            cleanup.callback(process.kill)
            process.stdout.readline()
            return process

        yield start


def events(cluster, namespace):
    found = cluster.api.get(f"/api/v1/namespaces/{namespace}/events", fieldSelector=f"source={DRIVER}")
    return {(event["involvedObject"]["name"], event["reason"]): event["message"] for event in found["items"]}


def test_prepares_what_was_allocated_again_and_again_and_across_a_reboot(cluster, namespace, node):
    process = node.start(offering=1)
    uneven = template_spec(1, GIB, 25)
    uneven["spec"]["devices"]["requests"][0]["exactly"]["capacity"]["requests"]["memory"] = "20G"
    claim = node.schedule(
        namespace, "pod", uneven, env=[{"name": "TF_FORCE_GPU_ALLOW_GROWTH", "value": "false"}]
    )
    impostor = {"metadata": claim["metadata"] | {"uid": "of-an-earlier-claim"}}

    refused, outcome = node.prepare(impostor, claim)

    assert "is gone" in refused.error
    (device,) = outcome.devices
    assert device.cdi_ids[0] == f"nvidia.com/gpu={GPU}"
    assert device.share_id == claim["status"]["allocation"]["devices"]["results"][0]["shareID"]
    assert device.share_id in device.cdi_ids[1]
    edits = node.edits(device)
    env = edits["env"]
    assert Grant.from_json(json.loads(env["TACHO_GPU_GRANT"])).gpus == (
        Portion(GPU, 80 * GIB, 19074 * MIB, 25),
    )
    assert (env["CUDA_VISIBLE_DEVICES"], env["TACHO_GPU_UUIDS"], env[JAX]) == ("0", GPU, "0.2203")
    assert "TF_FORCE_GPU_ALLOW_GROWTH" not in env
    assert node.prepare(claim) == [outcome]

    ended = node.schedule(namespace, "ended", SHARE)
    assert not node.prepare(ended)[0].error
    process.kill()
    process.wait()
    for path in node.cdi.glob("*.json"):
        path.unlink()
    cluster.api.delete(f"/api/v1/namespaces/{namespace}/pods/ended", gracePeriodSeconds=0)
    until(lambda: not agent.claim_of(cluster, namespace, "ended"))
    node.driver.set(uncorrected_ecc=1, major=7)  # a later GPU would contain the error
    node.launch()
    until(lambda: not node.slices())

    assert node.edits(device) == edits
    assert len(list(node.cdi.glob("*.json"))) == 1
    assert node.prepare(claim) == [outcome]  # a running pod keeps even a GPU that is withdrawn
    assert [outcome.error for outcome in (*node.unprepare(claim, ended), *node.unprepare(claim))] == [""] * 3
    assert not list(node.cdi.glob("*.json"))
    assert "uncorrectable ECC errors" in node.prepare(claim)[0].error


def test_refuses_capacity_that_the_scheduler_gave_out_twice(cluster, namespace, node):
    node.start(offering=1)
    first = node.schedule(namespace, "first", template_spec(1, None, None))
    (whole,) = node.prepare(first)[0].devices
    assert JAX not in node.edits(whole)["env"]
    claims = f"/apis/{RESOURCE_API}/namespaces/{namespace}/resourceclaims"
    twin = cluster.api.create(claims, {"metadata": {"name": "twin"}, "spec": first["spec"]})
    cluster.api.patch(f"{claims}/twin/status", {"status": {"allocation": first["status"]["allocation"]}})

    assert "already hold too much" in node.prepare(twin)[0].error

    cluster.api.delete(f"/api/v1/namespaces/{namespace}/pods/first", gracePeriodSeconds=0)
    until(lambda: not node.prepare(twin)[0].error)


def test_stops_only_those_over_their_share_even_after_a_restart(cluster, namespace, node, process_in):
    first = node.start(offering=1)
    claims = f"/apis/{RESOURCE_API}/namespaces/{namespace}/resourceclaims"
    cluster.api.create(claims, {"metadata": {"name": "common"}, **SHARE})
    wanted = {"modest": SHARE, "greedy": SHARE, "early": "common"}
    node.prepare(*(node.schedule(namespace, pod, claim) for pod, claim in wanted.items()))
    first.kill()
    first.wait()
    node.launch("--grace", "1s")
    until(lambda: node.log.count("scheduler of Kubernetes") == 2)
    node.schedule(namespace, "late", "common")  # kubelet does not prepare a claim for its second pod
    agent.create_pod(cluster, namespace, "unclaimed", SHARE, "no-such-node")

    systemd = "kubepods-burstable-pod{}.slice"
    innocent = {process_in("modest"): 21, process_in("unclaimed"): 5}
    polite, stubborn = process_in("greedy", spelling=systemd), process_in("greedy", "trap '' TERM", systemd)
    together = {process_in("early"): 11, process_in("late"): 11}
    for process, size in (innocent | together | {polite: 1, stubborn: 22}).items():
        node.driver.set(process=(process.pid, size * GIB))

    assert [process.wait(TIMEOUT_SECONDS) for process in (polite, *together)] == [-signal.SIGTERM] * 3
    assert stubborn.wait(TIMEOUT_SECONDS) == -signal.SIGKILL
    assert [process.poll() for process in innocent] == [None, None]
    told = events(cluster, namespace)
    reasons = ("GpuOverShare", "GpuShareExceeded")
    assert told.keys() == {(pod, reason) for pod in ("greedy", "early", "late") for reason in reasons}
    assert f"23.0 GiB of {GPU}, over its share of 21.0 GiB" in told["greedy", "GpuShareExceeded"]


def test_shares_join_the_node_s_mps_daemon_and_are_detached_before_a_signal(
    cluster, namespace, node, process_in
):
    pipe, commands = node.folder / "mps", node.folder / "mps.log"
    pipe.mkdir()
    node.env |= {"PATH": f"{FAKE_MPS_FOLDER}:{node.env['PATH']}", "FAKE_MPS_LOG": str(commands)}
    node.start("--mps-pipe", pipe, "--grace", "1s", offering=1)
    claim = node.schedule(namespace, "pod", SHARE)
    assert "no MPS daemon answers" in node.prepare(claim)[0].error

    (pipe / "control").touch()
    edits = node.edits(node.prepare(claim)[0].devices[0])
    assert (edits["env"][MPS_MEMORY], edits["env"][MPS_COMPUTE]) == (f"{GPU}=21504M", "25")
    assert edits["env"]["CUDA_MPS_PIPE_DIRECTORY"] == edits["mounts"][0]["containerPath"] == str(pipe)

    client, outsider = process_in("pod"), process_in("pod")
    (pipe / "clients").write_text(f"{client.pid}\n")
    node.driver.set(mps_process=(client.pid, 11 * GIB), process=(outsider.pid, 11 * GIB))
    assert client.wait(TIMEOUT_SECONDS) == -signal.SIGTERM
    assert set(commands.read_text().splitlines()) == {f"terminate_client 4242 {client.pid}"}
    assert f"[{outsider.pid}] have not joined" in events(cluster, namespace)["pod", "GpuOutsideMps"]


@pytest.mark.parametrize(
    ("containers", "expected"),
    [
        ([{"env": [{"name": TORCH, "value": "a:1"}]}], {TORCH: "a:1,per_process_memory_fraction:0.25"}),
        ([{"env": [{"name": TORCH, "valueFrom": {}}]}], {TORCH: None, JAX: "0.25"}),
        ([{"env": [{"name": TORCH, "value": "$(OTHER)"}]}], {TORCH: None}),
        ([{"env": [{"name": TORCH, "value": "a:1"}]}, {}], {TORCH: None}),
        ([{"env": [{"name": JAX, "value": "0.1"}], "resources": {}}, {}], {JAX: "0.25"}),
        ([{"securityContext": {"privileged": True}}], {"CUDA_VISIBLE_DEVICES": GPU}),
        ([{"env": [{"name": "CUDA_VISIBLE_DEVICES", "value": "0"}]}], {"CUDA_VISIBLE_DEVICES": None}),
        ([{"resources": {"claims": [{"name": "a"}, {"name": "b"}]}}], {"CUDA_VISIBLE_DEVICES": None}),
        ([{"resources": {"claims": [{"name": "a", "request": "b"}]}}], {"CUDA_VISIBLE_DEVICES": None}),
    ],
)
def test_a_pod_s_own_variables_are_never_lost(containers, expected):
    claiming = [{"resources": {"claims": [{"name": "gpu"}]}} | container for container in containers]
    edits = container_edits(Grant((Portion(GPU, 80 * GIB, 21 * GIB),)), [{"spec": {"containers": claiming}}])
    env = dict(setting.split("=", 1) for setting in edits["env"])
    assert {name: env.get(name) for name in expected} == expected


def test_the_proto_file_is_read_as_protoc_reads_it(tmp_path):
    protoc = needs.program(str(distribution("torch").locate_file("torch/bin/protoc")))
    source = messages.SOURCE
    subprocess.run([protoc, f"-I{source.parent}", f"-o{tmp_path}/compiled", source], check=True)
    (compiled,) = descriptor_pb2.FileDescriptorSet.FromString((tmp_path / "compiled").read_bytes()).file
    for field in (field for message in compiled.message_type for field in message.field):
        field.ClearField("json_name")
    assert messages.describe() == compiled
