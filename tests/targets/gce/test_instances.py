"""Which machine answers, and when one is started."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tachograph.common.errors import TachoError
from tachograph.targets.base import Unreachable
from tests.helpers.command import until
from tests.helpers.gce import is_untouched, launch, log_in, pull_to_the_end
from tests.rigs import sshd


def test_a_host_key_is_pinned_by_the_instances_id(cloud, box, here, machines, tmp_path, monkeypatch):
    monkeypatch.setenv("TACHO_HOME", str(tmp_path / "Application Support" / "100%"))
    log_in(cloud.url("trainer"))
    stranger = cloud.add("trainer", machines())
    log_in(cloud.url("trainer"))
    stranger.id = box.id
    with pytest.raises(
        TachoError, match=rf"when it was first used.* delete .*100%/known_hosts/compute.{box.id}"
    ):
        log_in(cloud.url("trainer"))
    assert not stranger.metadata


def test_a_published_host_key_holds_from_the_first_use(cloud, box, here, tmp_path):
    box.host_key = sshd.new_key(tmp_path / "another")
    with pytest.raises(TachoError, match="published in its guest attributes"):
        log_in(cloud.url("trainer"))
    box.host_key = box.machine.host_key
    log_in(cloud.url("trainer"))


def test_the_address_is_the_chosen_one(cloud, box, here):
    box.external_ip = None
    with pytest.raises(TachoError, match=r"no external address.*address=internal"):
        log_in(cloud.url("trainer"))
    assert "set_metadata" not in cloud.calls
    log_in(cloud.url("trainer", "address=internal"))


@pytest.mark.parametrize("status", ["TERMINATED", "SUSPENDED"])
def test_a_stopped_instance_is_started_only_on_request(cloud, box, here, tacho, capfd, status):
    box.status = status
    with pytest.raises(TachoError, match="add &start=true"):
        launch(here, cloud.url("trainer"))
    with pytest.raises(Unreachable, match="gcloud compute instances"):
        here(cloud.url("trainer", "start=true")).gpus()
    assert set(cloud.calls) == {"get"} and not list(tacho.home.glob("runs/*"))

    box.machine.link.is_up = False  # sshd is not up as soon as the instance is
    with ThreadPoolExecutor() as pool:
        launching = pool.submit(launch, here, cloud.url("trainer", "start=true"), ["true"])
        until(lambda: "set_metadata" in cloud.calls)
        until(lambda: "get" in cloud.calls[cloud.calls.index("set_metadata") :])  # after a failed login
        box.machine.link.is_up = True
        pull_to_the_end(launching.result())
    assert "left running: stop it with `gcloud compute instances stop trainer" in capfd.readouterr().err
    assert box.status == "RUNNING" and is_untouched(box)


def test_a_pool_offers_its_running_members_first(cloud, here):
    cloud.add("a", labels={"pool": "gpu"}, status="TERMINATED")
    cloud.add("b", labels={"pool": "gpu", "team": "x"}, zone="asia-east1-b")
    cloud.add("c", labels={"pool": "gpu", "team": "x"})
    cloud.add("d", labels={"pool": "cpu", "team": "x"})
    for pool, names in {
        "gce://lab?label=pool=gpu": "bca",
        "gce://lab/us-central1-a?label=pool=gpu": "ca",
        "gce://lab?label=pool=gpu&label=team=x": "bc",
    }.items():
        assert here(f"{pool}&user=root").candidates() == [cloud.url(name) for name in names]
    with pytest.raises(TachoError, match="no instance matches"):
        here("gce://lab?label=pool=tpu").candidates()


def test_a_pool_passes_over_a_stockout_and_starts_no_more_than_one(cloud, here, machines, capfd):
    for name in "abc":
        cloud.add(name, machines() if name == "b" else None, labels={"pool": "gpu"}, status="TERMINATED")
    cloud.failures = {"start": [(503, "The zone does not have enough resources")]}
    with pytest.raises(TachoError, match="none of the 3 targets"):
        launch(here, "gce://lab?label=pool=gpu&start=true&user=root", ["no-such-program"])
    assert "does not have enough resources" in capfd.readouterr().err
    assert [it.status for it in cloud.instances.values()] == ["TERMINATED", "RUNNING", "TERMINATED"]
    assert not cloud.instances["b"].metadata
