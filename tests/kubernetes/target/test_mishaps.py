"""A live job is neither given up nor deleted because of what goes wrong around it."""

from pathlib import Path

import pytest
import yaml

from tachograph.cluster.api import Api, ApiError
from tachograph.common.errors import TachoError
from tachograph.record import store
from tachograph.targets import runs
from tachograph.targets.base import NoRoom, Options, Unreachable
from tachograph.targets.kubernetes import claim_reader, manifests, output_collector, sent_run, target, waiting
from tachograph.targets.kubernetes.names import new_name
from tachograph.targets.kubernetes.namespace import Namespace
from tachograph.targets.kubernetes.tracker import Tracker
from tests.helpers.kubernetes import verdict_of
from tests.rigs.control_plane import until


def jobs_of(user):
    found = user.cluster.api.get(f"/apis/batch/v1/namespaces/{user.namespace}/jobs")["items"]
    return [job for job in found if "deletionTimestamp" not in job["metadata"]]


def refusing(status):
    def refuse(*_, **__):
        raise ApiError("refused", status)

    return refuse


def failing_once(monkeypatch, owner, name, status):
    real, calls = getattr(owner, name), iter([refusing(status)])
    monkeypatch.setattr(owner, name, lambda *words, **keys: next(calls, real)(*words, **keys))


def test_neither_an_early_look_nor_a_brief_403_nor_another_cluster_ends_the_run(
    user, launch, tacho, monkeypatch
):
    submit, await_start = Namespace.submit, target.await_start

    def look_and_submit(*arguments):
        (placement,) = store.find(None).placements()
        assert target.KubernetesTarget(user.target).pull(placement)
        submit(*arguments)

    def wait_through_a_refusal(*arguments):
        failing_once(monkeypatch, Tracker, "update", 403)
        await_start(*arguments)

    monkeypatch.setattr(Namespace, "submit", look_and_submit)
    monkeypatch.setattr(target, "await_start", wait_through_a_refusal)
    run = launch()
    assert verdict_of(run).cause == "running" and jobs_of(user)

    (placement,) = run.placements()
    placement.state["server"] = "https://old.example"
    assert target.KubernetesTarget(user.target).pull(placement)  # it has the Job, so it has only moved
    config = yaml.safe_load(Path(tacho.env["KUBECONFIG"]).read_text())
    assert placement.state["server"] == config["clusters"][0]["cluster"]["server"]

    placement.state |= {"server": "https://old.example", "name": new_name("elsewhere")}
    for verb in ("pull", "remove"):
        with pytest.raises(TachoError, match=r"old\.example.*KUBECONFIG"):
            getattr(target.KubernetesTarget(user.target), verb)(placement)


@pytest.mark.parametrize("has_waited_enough", [False, True])
def test_a_login_that_expires_in_the_queue_leaves_the_run_open(user, launch, monkeypatch, has_waited_enough):
    await_start = target.await_start

    def expire(*arguments):
        expired.setattr(Api, "_request", refusing(401))
        if has_waited_enough:
            raise NoRoom("no node can take it")
        await_start(*arguments)

    monkeypatch.setattr(waiting, "_OUTAGE_SECONDS", 0)
    monkeypatch.setattr(target, "await_start", expire)
    kind, remedy = (TachoError, "tacho stop") if has_waited_enough else (Unreachable, "--run-id")
    with monkeypatch.context() as expired, pytest.raises(kind, match=f"log in again.*{remedy}"):
        launch(Options())
    run = store.find(None)
    assert verdict_of(run).cause == "running" and jobs_of(user)


def test_a_follower_bears_with_a_refusal_only_for_a_while_and_only_of_what_was_allowed(
    user, launch, monkeypatch
):
    (placement,) = launch().placements()
    follower = target.KubernetesTarget(user.target)

    def refused():
        with monkeypatch.context() as refusal, pytest.raises(TachoError, match="refused") as raised:
            refusal.setattr(Tracker, "update", refusing(403))
            follower.pull(placement)
        return raised.type

    assert refused() is TachoError
    assert follower.pull(placement)
    assert refused() is Unreachable
    monkeypatch.setattr(sent_run, "_REFUSAL_SECONDS", 0)
    assert refused() is TachoError


def test_a_conflict_over_a_quota_is_not_taken_for_an_object_that_exists(user, tacho, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", tacho.env["KUBECONFIG"])
    namespace, secret = Namespace(None, user.namespace), {"apiVersion": "v1", "kind": "Secret"}
    failing_once(monkeypatch, namespace.api, "create", 409)
    assert namespace.create(secret | {"metadata": {"name": "one"}})
    assert namespace.create(secret | {"metadata": {"name": "one"}}) is None


def test_a_failed_pod_that_was_removed_unread_is_told_as_failed(user, launch, monkeypatch, capfd):
    run, api = launch(), user.cluster.api
    pod = f"/api/v1/namespaces/{user.namespace}/pods/{until(user.pods)[0]['metadata']['name']}"
    api.patch(f"{pod}/status", {"status": {"phase": "Failed"}})
    until(lambda: jobs_of(user)[0]["status"].get("failedIndexes"))
    api.delete(pod, gracePeriodSeconds=0)
    until(lambda: not user.pods())

    # And a claim that could not be read is tried again by `tacho fetch`.
    (placement,) = run.placements()
    placement.state["kubernetes"]["record_claim"] = "records"
    placement.save()
    monkeypatch.setattr(claim_reader, "open_claim", refusing(503))
    assert "the Job counts the pod as failed" in " ".join(verdict_of(run).unseen)
    assert f"tacho fetch {run.id}" in capfd.readouterr().err
    target.KubernetesTarget(user.target).fetch_outputs(run.placements()[0])
    assert "refused" in capfd.readouterr().err


def test_outputs_come_back_after_a_connection_that_is_cut_half_way(user, node, launch, capfd):
    node.cuts_after = [500_000]
    run = launch(Options(), "head -c 1000000 /dev/zero >model", outputs=["model"])
    until(lambda: runs.recordings_of(run) and not runs.unfinished(run))
    assert (user.project / "model").read_bytes() == bytes(1_000_000)
    assert "stopped answering" in capfd.readouterr().err
    assert (node.pod().root / "collected").exists()


def test_outputs_that_cannot_be_written_here_stay_in_the_pod_for_a_fetch(user, node, launch, tacho, capfd):
    (in_the_way := user.project / "results").touch()
    run = launch(
        Options(), "rm -f results; mkdir results; echo trained >results/model", outputs=["results/model"]
    )
    until(lambda: runs.recordings_of(run) and f"try `tacho fetch {run.id}`" in capfd.readouterr().err)
    in_the_way.unlink()
    assert tacho("fetch").returncode == 0
    assert (user.project / "results/model").read_text() == "trained\n"


def test_outputs_come_back_after_a_failed_try_and_an_injected_container_keeps_no_run_open(
    user, node, launch, monkeypatch, capfd
):
    of_job = manifests.of_job

    def with_proxy(*arguments):
        objects = of_job(*arguments)
        objects[-1]["spec"]["template"]["spec"]["containers"].append({"name": "proxy", "image": "mesh:1"})
        return objects

    monkeypatch.setattr(manifests, "of_job", with_proxy)
    failing_once(monkeypatch, output_collector, "ExecSession", 503)
    run = launch(Options(), "echo trained >model; exit 3", outputs=["model"])
    until(lambda: runs.recordings_of(run) and not runs.unfinished(run))
    assert (verdict_of(run).exit_code, (user.project / "model").read_text()) == (3, "trained\n")
    assert user.pods()[0]["status"]["phase"] == "Running"
    assert "for as long as proxy runs" in capfd.readouterr().err
