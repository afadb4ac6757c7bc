"""What the real control plane says of pods that no kubelet runs. The tests write what kubelet would."""

import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from tachograph import Resources
from tachograph.cluster.api import ApiError
from tachograph.common.errors import TachoError
from tachograph.common.units import GIB
from tachograph.targets import start
from tachograph.targets.base import NoRoom, NotStarted, Options
from tachograph.targets.kubernetes import status
from tachograph.targets.kubernetes.watch import Watch
from tests.helpers.kubernetes import verdict_of
from tests.rigs import agent
from tests.rigs.control_plane import TIMEOUT_SECONDS, until
from tests.rigs.host_node import container_status


def bound_pods(user, count=1):
    pods = until(
        lambda: len(found := [it for it in user.pods() if it["spec"].get("nodeName")]) == count and found
    )
    return [
        f"/api/v1/namespaces/{user.namespace}/pods/{pod['metadata']['name']}"
        for pod in sorted(pods, key=status.rank_of)
    ]


def test_an_unschedulable_job_is_explained_while_the_user_waits_and_ctrl_c_withdraws_it(user, tacho, cluster):
    with cluster.node({"tests/namespace": user.namespace}):
        run = tacho.start(*user.job(resources={"gpus": 8}))
        assert any("Insufficient nvidia.com/gpu" in line for line in run.stderr)
        verdict = tacho.why()
        assert verdict["cause"] == "running" and "no node can take it" in verdict["summary"]
        run.send_signal(signal.SIGINT)
        run.wait(TIMEOUT_SECONDS)
    user.assert_nothing_is_left()
    assert tacho.why()["cause"] == "stopped"


def test_a_full_quota_is_waited_for_only_as_long_as_asked(user, launch):
    quotas = f"/api/v1/namespaces/{user.namespace}/resourcequotas"
    user.cluster.api.create(quotas, {"metadata": {"name": "few"}, "spec": {"hard": {"pods": "0"}}})
    until(lambda: user.cluster.api.get(f"{quotas}/few")["status"])
    with pytest.raises(NoRoom, match="quota is used up: exceeded quota: few"):
        launch(Options(wait=0.1))
    user.assert_nothing_is_left()


def test_a_pod_that_pod_security_refuses_fails_the_launch(user, launch):
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    user.cluster.api.patch(f"/api/v1/namespaces/{user.namespace}", {"metadata": {"labels": labels}})
    pod = {"metadata": {"name": "probe"}, "spec": {"containers": [{"name": "main", "image": "probe:1"}]}}
    pods = f"/api/v1/namespaces/{user.namespace}/pods"
    until(lambda: "PodSecurity" in agent.refusal(user.cluster.api, pods, pod))
    with pytest.raises(NotStarted, match=r"PodSecurity.*Set kubernetes\.runAsUser"):
        launch(Options())
    user.assert_nothing_is_left()


@pytest.mark.parametrize("resource", ["services", "pods", "pods/log", "pods/exec"])
def test_a_missing_right_is_named_and_nothing_is_left(user, launch, resource):
    user.lose(resource)
    with pytest.raises(TachoError, match=f'cannot .* resource "{resource}"'):
        launch(Options(), outputs=["model"]) if resource == "pods/exec" else launch(nodes=2)
    user.assert_nothing_is_left()


@pytest.mark.parametrize(
    ("state", "told"),
    [
        (
            {"waiting": {"reason": "ErrImagePull", "message": "trainer:1: not found"}},
            "not found.*imagePullSecrets",
        ),
        (
            {"terminated": {"exitCode": 128, "message": 'exec: "python3": not found in $PATH'}},
            "has no python3",
        ),
    ],
)
def test_a_pod_that_can_never_start_fails_the_launch(user, launch, state, told):
    def be_kubelet():
        (pod,) = bound_pods(user)
        user.cluster.api.patch(
            f"{pod}/status", {"status": {"initContainerStatuses": [container_status("tacho", **state)]}}
        )
        until(lambda: "deletionTimestamp" in user.cluster.api.get(pod)["metadata"])
        user.cluster.api.delete(pod, gracePeriodSeconds=0)

    with user.cluster.node({"tests/namespace": user.namespace}), ThreadPoolExecutor() as pool:
        kubelet = pool.submit(be_kubelet)
        with pytest.raises(NotStarted, match=told):
            launch(Options())
        kubelet.result()
    user.assert_nothing_is_left()


def test_the_status_alone_gives_a_verdict_and_says_what_is_missing(user, launch):
    killed, evicted = launch(resources=Resources(memory="2Gi"), name="killed"), launch(name="evicted")
    ended = [container_status("job", terminated={"exitCode": 137, "reason": "OOMKilled"})]
    pressure = {"reason": "Evicted", "message": "The node was low on resource: memory."}
    with user.cluster.node({"tests/namespace": user.namespace}):
        for pod in bound_pods(user, 2):
            report = {"containerStatuses": ended} if "killed" in pod else pressure
            user.cluster.api.patch(f"{pod}/status", {"status": {"phase": "Failed", **report}})
        verdict = verdict_of(killed)
        assert (verdict.cause, verdict.exit_code) == ("oom_kill", 137)
        assert "2.0 GiB" in verdict.evidence["limit"]
        assert "its log cannot be read for now" in verdict.unseen[0]
        verdict = verdict_of(evicted)
    assert (verdict.cause, verdict.evidence["source"]) == ("evicted", pressure["message"])
    assert "--memory" in verdict.advice


def test_a_pod_that_is_preempted_with_nobody_attached_is_remembered_by_its_job(user, launch):
    api, run = user.cluster.api, launch(nodes=2, resources=Resources(gpus=1))
    own = f"/api/v1/namespaces/{user.namespace}"
    api.create(
        "/apis/scheduling.k8s.io/v1/priorityclasses", {"metadata": {"name": user.namespace}, "value": 10}
    )
    main = {"name": "main", "image": "urgent:1", "resources": {"limits": {"nvidia.com/gpu": "1"}}}
    here = {"tests/namespace": user.namespace}
    spec = {"priorityClassName": user.namespace, "nodeSelector": here, "containers": [main]}

    def end_when_deleted(pods):
        (pod,) = until(lambda: [it for it in pods if "deletionTimestamp" in api.get(it)["metadata"]])
        api.patch(f"{pod}/status", {"status": {"phase": "Failed"}})
        api.delete(pod, gracePeriodSeconds=0)
        return pod

    with user.cluster.node(here, {"nvidia.com/gpu": "2"}):
        pods = bound_pods(user, 2)
        until(lambda: not agent.refusal(api, f"{own}/pods", {"metadata": {"name": "urgent"}, "spec": spec}))
        api.create(f"{own}/pods", {"metadata": {"name": "urgent"}, "spec": spec})
        victim = end_when_deleted(pods)
        end_when_deleted(set(pods) - {victim})
        until(
            lambda: (
                len(user.pods()) == 1 and api.get(f"{own}/events", fieldSelector="reason=Preempted")["items"]
            )
        )
    verdict = verdict_of(run)
    assert (verdict.cause, verdict.rank) == ("evicted", pods.index(victim))
    assert "its pod was preempted" in verdict.summary and "Preempted by" in verdict.evidence["source"]
    assert "recordClaim" in verdict.unseen[0]


def test_a_pod_on_a_dead_node_is_not_taken_to_run_for_ever(user, launch, monkeypatch):
    run = launch()
    with user.cluster.node({"tests/namespace": user.namespace}):
        (pod,) = bound_pods(user)
        condition = {"type": "DisruptionTarget", "status": "True", "reason": "DeletionByTaintManager"}
        report = {
            "phase": "Running",
            "conditions": [condition],
            "containerStatuses": [container_status("job", running={})],
        }
        user.cluster.api.patch(f"{pod}/status", {"status": report})
        user.cluster.api.delete(pod)
        assert verdict_of(run).cause == "running"
        monkeypatch.setattr(status, "OVERDUE_SECONDS", -100)
        assert "evicted from a tainted node" in verdict_of(run).summary


def test_gpus_lists_the_agents_devices_and_claims_or_names_the_right(
    user, launch, tacho, cluster, nvml_library
):
    agent.install(cluster)
    with agent.node(cluster, nvml_library) as node:
        node.start()
        launch(resources=Resources(gpu_memory="20Gi", gpu_compute=25), name="part")
        cluster.api.patch(
            f"/api/v1/nodes/{node.name}", {"metadata": {"labels": {"tests/namespace": user.namespace}}}
        )
        bound_pods(user)
        with pytest.raises(TachoError, match='cannot list resource "resourceslices"'):
            start.gpus_of(user.target)
        tacho.env["KUBECONFIG"] = str(cluster.kubeconfig)
        listed = json.loads(tacho("gpus", "--target", user.target, "--json").stdout)
    (shared,) = (gpu for gpu in listed if gpu["node"] == node.name and gpu["shares"])
    assert [(it["name"], it["memory"], it["compute"]) for it in shared["shares"]] == [("part", 20 * GIB, 25)]
    assert (shared["memory_total"] - shared["memory_allocatable"], shared["compute_allocatable"]) == (
        20 * GIB,
        75,
    )


def test_a_watch_lists_afresh_after_a_410(cluster, namespace):
    """The server remembers no changes from before a kind of object was defined."""
    schema = {"openAPIV3Schema": {"type": "object"}}
    spec = {
        "group": "tests.example",
        "scope": "Namespaced",
        "names": {"plural": "notes", "kind": "Note"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    definitions = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
    cluster.api.create(definitions, {"metadata": {"name": "notes.tests.example"}, "spec": spec})
    path, closed, refusals = f"/apis/tests.example/v1/namespaces/{namespace}/notes", threading.Event(), []
    note = {"apiVersion": "tests.example/v1", "kind": "Note", "metadata": {"name": "missed"}}
    until(lambda: not agent.refusal(cluster.api, path, note) and is_listed(cluster, path))

    class Late:
        get = cluster.api.get

        def watch(self, path, version, **query):
            if not refusals:
                cluster.api.create(path, note)
            try:
                yield from cluster.api.watch(path, version if refusals else "1", **query)
            except ApiError as error:
                refusals.append(error.status)
                raise

    watch = Watch(Late(), path, {}, closed)
    until(lambda: watch.items)
    cluster.api.delete(f"{path}/missed")
    until(lambda: watch.departed)
    closed.set()
    assert refusals == [410]


def is_listed(cluster, path):
    """From the server's cache, which takes a moment to fill."""
    with suppress(ApiError):
        return cluster.api.get(path, resourceVersion="0", limit=0)
