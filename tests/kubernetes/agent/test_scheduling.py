"""How the real scheduler places claims on the agent's devices."""

import pytest

from tachograph.cluster.api import Api, ApiError
from tachograph.cluster.claims import DRIVER, RESOURCE_API, template_spec
from tachograph.cluster.support import check_sharing
from tachograph.common.errors import TachoError
from tachograph.common.units import GIB
from tests.rigs import agent
from tests.rigs.control_plane import until

TEMPLATES = {"apiGroups": ["resource.k8s.io"], "resources": ["resourceclaimtemplates"], "verbs": ["create"]}


def devices_of(claim):
    return [result["device"] for result in claim["status"]["allocation"]["devices"]["results"]]


def pod(cluster, namespace, name):
    return cluster.api.get(f"/api/v1/namespaces/{namespace}/pods/{name}")


def wait_until_refused(cluster, namespace, name):
    def conditions():
        return pod(cluster, namespace, name)["status"].get("conditions", ())

    until(lambda: any("cannot allocate" in one.get("message", "") for one in conditions()))


def test_five_30gi_claims_on_two_80gi_gpus_go_two_and_two_and_the_fifth_waits(cluster, namespace, node):
    node.start()
    share = template_spec(1, 30 * GIB, None)
    placed = [devices_of(node.schedule(namespace, f"pod-{number}", share))[0] for number in range(4)]
    assert sorted(map(placed.count, set(placed))) == [2, 2]

    agent.create_pod(cluster, namespace, "fifth", share, node.name)
    wait_until_refused(cluster, namespace, "fifth")

    cluster.api.delete(f"/api/v1/namespaces/{namespace}/pods/pod-2", gracePeriodSeconds=0)
    assert until(lambda: pod(cluster, namespace, "fifth")["spec"].get("nodeName")) == node.name
    assert devices_of(agent.claim_of(cluster, namespace, "fifth")) == [placed[2]]


def test_a_share_of_several_gpus_gets_different_ones_and_compute_runs_out(cluster, namespace, new_node):
    node = new_node(gpus=4)
    node.start(offering=4)
    for name in ("first", "second"):
        assert len(set(devices_of(node.schedule(namespace, name, template_spec(4, GIB, 40))))) == 4

    agent.create_pod(cluster, namespace, "third", template_spec(1, GIB, 40), node.name)
    agent.create_pod(cluster, namespace, "whole", template_spec(1, None, None), node.name)
    wait_until_refused(cluster, namespace, "third")
    wait_until_refused(cluster, namespace, "whole")
    assert cluster.is_running("kube-scheduler")


@pytest.mark.parametrize("several", [{"count": 2}, {"allocationMode": "All"}])
def test_the_request_that_crashes_the_scheduler_is_refused(cluster, installed, namespace, several):
    claims = f"/apis/{RESOURCE_API}/namespaces/{namespace}/resourceclaims"

    def refusal(way, device_class):
        asked = {"deviceClassName": device_class, **several}
        request = {"name": "gpus", way: asked if way == "exactly" else [{"name": "only", **asked}]}
        claim = {"metadata": {"name": "gpus"}, "spec": {"devices": {"requests": [request]}}}
        return agent.refusal(cluster.api, claims, claim)

    for way in ("exactly", "firstAvailable"):
        assert "one request for each GPU" in refusal(way, DRIVER)
        assert refusal(way, "nic.example.com") == ""


def test_a_user_of_one_namespace_learns_of_the_scheduler_s_bug(cluster, namespace):
    api = Api.from_kubeconfig(str(cluster.user(namespace, [TEMPLATES])))

    (warning,) = check_sharing(api, namespace)

    assert "v1.34.3" in warning
    assert not cluster.api.get(f"/apis/{RESOURCE_API}/namespaces/{namespace}/resourceclaimtemplates")["items"]
    with pytest.raises(ApiError, match='cannot create resource "resourceclaimtemplates"'):
        check_sharing(api, "default")


def test_a_user_learns_that_capacity_is_dropped(ungated_cluster):
    api = Api.from_kubeconfig(str(ungated_cluster.user("default", [TEMPLATES])))
    with pytest.raises(TachoError, match="DRAConsumableCapacity"):
        check_sharing(api, "default")
