"""Compute Engine, through Google's real clients, a fake of their APIs and a real sshd."""

import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest

from tachograph.errors import TachoError
from tachograph.job.spec import Job
from tachograph.record.run import Run
from tachograph.targets import addresses, runs, start
from tachograph.targets.base import Options, Unreachable
from tachograph.targets.gce import api, library, login
from tachograph.targets.gce.address import Address
from tachograph.targets.gce.target import GceTarget
from tests.rigs import sshd
from tests.rigs.command import is_alive, until

NOTE = 'google-ssh {"userName":"%s","expireOn":"%s-01-01T00:00:00+0000"}'
OTHERS_KEYS = (
    f"ada:ssh-rsa AAAA ada@laptop \r\n\n# café\nbob:ssh-rsa BBBB {NOTE % ('bob@example.com', 2001)}\n"
)
METADATA = {"startup-script": "#!/bin/sh\r\n\techo ☃ \n\n", "ssh-keys": OTHERS_KEYS, "empty": ""}
WAITING = ["sh", "-c", "echo ready; exec sleep 90"]


@pytest.fixture
def box(cloud, machines, project):
    return cloud.add("trainer", machines(), metadata=METADATA)


@pytest.fixture
def here(cloud, tacho, project, monkeypatch):
    """Makes targets in this process, which imports Google's library once for all its tests."""
    sshd.configure_client(tacho)
    for name in (*cloud.env, "PATH", "TACHO_HOME"):
        monkeypatch.setenv(name, tacho.env[name])
    monkeypatch.chdir(project)
    monkeypatch.setattr(GceTarget, "_has_started_one", False)
    with ExitStack() as cleanup:
        for cached in (library.compute, library.os_login, addresses.open_target):
            cleanup.callback(cached.cache_clear)

        def target(url):
            cleanup.callback(addresses.open_target(url).close)
            return addresses.open_target(url)

        yield target


def log_in(url):
    GceTarget(url).dial().close()


def launch(here, url, command=WAITING, **fields):
    for member in here(url).candidates():
        here(member)
    return start.launch(*start.named(Job(command, target=url, **fields), Options(interval=0.1)))


def is_untouched(instance):
    return list(instance.metadata.items()) == list(METADATA.items())


def cut_power(tacho, instance):
    instance.machine.link.cut(stay_down=True)
    (recording,) = tacho.recordings(instance.machine.home / "hosted")
    started = recording.first("start")
    pids = [*started["helpers"], started["supervisor"], started["pid"]]
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in filter(is_alive, pids):
            with suppress(ProcessLookupError):
                os.kill(pid, number)
    until(lambda: not recording.is_being_written())
    instance.status = "TERMINATED"


def power_on(instance):
    instance.status, instance.machine.link.is_up = "RUNNING", True


def pull_to_the_end(placement):
    until(lambda: runs.pull(placement, 0.1) or placement.is_complete)


# Keys


@pytest.mark.parametrize("metadata", [METADATA, {}, {"ssh-keys": ""}], ids=["others", "none", "empty"])
def test_the_key_is_gone_once_the_connection_stands(cloud, box, here, metadata):
    box.metadata = dict(metadata)
    target = here(cloud.url("trainer"))
    assert target.gpus() == []
    assert list(box.metadata.items()) == list(metadata.items())
    until(lambda: not box.machine.authorized_keys.read_text())
    assert target.gpus() == []
    assert cloud.calls.count("set_metadata") == 2


def test_ten_callers_at_once_leave_everything_as_it_was(cloud, box, here):
    with ThreadPoolExecutor(10) as pool:
        list(pool.map(log_in, [cloud.url("trainer")] * 10))
    assert is_untouched(box) and cloud.stale_writes
    accepted = (box.machine.folder / "sshd.log").read_text().splitlines()
    assert len({line.split()[-1] for line in accepted if line.startswith("Accepted")}) == 10


def test_only_expired_keys_of_ours_are_swept(cloud, box, here):
    live = f"eve:ssh-ed25519 LIVE {NOTE % ('tachograph', 2999)}\n"
    box.metadata["ssh-keys"] = f"eve:ssh-ed25519 OLD {NOTE % ('tachograph', 2001)}\n{live}{OTHERS_KEYS}"
    log_in(cloud.url("trainer"))
    assert box.metadata["ssh-keys"] == live + OTHERS_KEYS


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda it: it.name)
def test_the_key_comes_out_when_tacho_is_ended_while_it_waits(cloud, box, tacho, tmp_path, number):
    box.has_agent = False
    (private := tmp_path / "tmp").mkdir()
    env = tacho.env | {"TMPDIR": str(private)}
    run = tacho.start("run", "--target", cloud.url("trainer"), "--", "true", env=env)
    until(lambda: box.machine.link.connections)
    assert not is_untouched(box)
    os.killpg(run.pid, number)
    assert run.wait(60) in (128 + number, -signal.SIGKILL)
    if number == signal.SIGKILL:
        until(lambda: is_untouched(box), 60)
    assert is_untouched(box) and not list(private.glob("tacho-key-*"))


def test_a_key_that_is_still_on_its_way_in_comes_out_too(cloud, box, tacho):
    cloud.is_frozen = True
    listing = tacho.start("gpus", "--target", cloud.url("trainer"))
    until(lambda: "wait" in cloud.calls, 60)
    listing.terminate()
    until(lambda: "list_operations" in cloud.calls, 60)
    cloud.is_frozen = False
    until(lambda: cloud.calls.count("set_metadata") == 2 and is_untouched(box))


def test_passing_faults_are_outlasted(cloud, box, here):
    cloud.refusals = {
        "get": [(503, "Backend Error")],
        "wait": [(502, "Bad Gateway")],
        "set_metadata": [(400, "The resource 'trainer' is not ready"), (403, "Rate Limit Exceeded")],
    }
    cloud.failures = {"setMetadata": [(412, "Supplied fingerprint does not match")]}
    log_in(cloud.url("trainer"))
    assert is_untouched(box) and not any([*cloud.refusals.values(), *cloud.failures.values()])


def test_an_operation_that_fails_late_is_reported_and_nothing_more_is_written(cloud, box, here):
    cloud.failures = {"setMetadata": [(400, "The user does not have access to service account 'x'.")]}
    with pytest.raises(TachoError, match="refused to add a key to trainer: The user does not have access"):
        log_in(cloud.url("trainer"))
    assert (cloud.calls.count("set_metadata"), box.machine.link.connections) == (1, 0)


def test_a_key_that_cannot_be_taken_out_is_spoken_of_and_tried_again(cloud, box, here, capfd):
    cloud.refusals = {"set_metadata": [None, (403, "Required 'compute.instances.setMetadata' permission")]}
    log_in(cloud.url("trainer"))
    assert "refused to take a key out of trainer" in capfd.readouterr().err
    until(lambda: is_untouched(box), 60)


def test_a_key_that_is_never_accepted(cloud, box, here, monkeypatch):
    monkeypatch.setattr(login, "_KEY_SECONDS", 0.3)
    with pytest.raises(TachoError, match="did not accept a key for ada: check that its guest agent"):
        log_in(cloud.url("trainer", "user=ada"))
    assert is_untouched(box)


@pytest.mark.parametrize(
    ("in_project", "in_instance"), [("TRUE", None), ("FALSE", "true"), ("TRUE", "FALSE")]
)
def test_os_login_is_used_where_it_is_on(cloud, box, here, in_project, in_instance):
    cloud.project_metadata["enable-oslogin"] = in_project
    box.metadata |= {"enable-oslogin": in_instance} if in_instance else {}
    theirs = {"theirs": {"key": "ssh-rsa AAAA ada@laptop", "expirationTimeUsec": "1"}}
    cloud.login_keys = theirs | {"ours": {"key": "ssh-ed25519 OLD tachograph", "expirationTimeUsec": "1"}}
    log_in(cloud.url("trainer"))
    if in_instance == "FALSE":
        assert "import_key" not in cloud.calls
    else:
        assert cloud.login_keys == theirs and "set_metadata" not in cloud.calls


# Which machine answers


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
        until(lambda: "get" in cloud.calls[cloud.calls.index("start") :][8:] if "start" in cloud.calls else 0)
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


# When the instance goes away


def test_a_cut_link_is_outlived_and_a_preemption_is_an_eviction(cloud, box, tacho):
    job = [
        "sh",
        "-c",
        "echo one; timeout 80 sh -c 'until [ -e ~/go ]; do sleep 0.1; done'; echo two; exec sleep 90",
    ]
    run = tacho.start("run", "--target", cloud.url("trainer"), "--", *job)
    assert run.stdout.readline() == "one\n"
    box.machine.link.cut()
    (box.machine.folder / "go").touch()
    assert run.stdout.readline() == "two\n"
    cloud.log(box, "compute.instances.preempted")
    cut_power(tacho, box)
    assert (run.wait(60), run.stdout.read()) == (255, "")
    said = run.stderr.read()
    assert "Compute Engine preempted trainer" in said and "outputs" not in said
    verdict = tacho.why()
    assert (verdict["cause"], verdict["killer"]) == ("evicted", "Compute Engine")
    assert is_untouched(box)


def restart(cloud, box):
    power_on(box)


def restart_out_of_reach(cloud, box):
    box.status = "RUNNING"


def delete(cloud, box):
    del cloud.instances["trainer"]


@pytest.mark.parametrize(
    ("operation", "afterwards", "cause", "words"),
    [
        ("compute.instances.preempted", restart, "evicted", "preempted trainer"),
        ("compute.instances.preempted", delete, "evicted", "may have ended since"),
        ("compute.instances.hostError", restart_out_of_reach, "evicted", "the host of trainer failed"),
        ("stop", None, "lost", "by bob@example.com"),
        (None, delete, "lost", "trainer no longer exists"),
    ],
)
def test_the_verdict_follows_googles_log(cloud, box, here, tacho, operation, afterwards, cause, words):
    cloud.log(box, "compute.instances.preempted", -600)  # before the job, so not its concern
    placement = launch(here, cloud.url("trainer"))
    if operation:
        cloud.log(box, operation, user="bob@example.com")
    cut_power(tacho, box)
    if afterwards:
        afterwards(cloud, box)
    until(lambda: not any(connection.is_open for connection in here(placement.target)._idle))
    pull_to_the_end(placement)
    verdict = tacho.why()
    assert verdict["cause"] == cause and words in json.dumps(verdict)
    if afterwards is delete:
        assert len(list(runs.remove([Run.open(placement.run_folder)]))) == 1


@pytest.mark.parametrize(("seconds_later", "cause"), [(0, "evicted"), (600, "signal")])
def test_a_shutdowns_sigterm_is_an_eviction_only_at_the_time_of_one(
    cloud, box, here, tacho, seconds_later, cause
):
    placement = launch(here, cloud.url("trainer"))
    cloud.log(box, "compute.instances.preempted", seconds_later)
    runs.signal_run(Run.open(placement.run_folder), signal.SIGTERM)
    pull_to_the_end(placement)
    assert tacho.why()["cause"] == cause


def test_fetch_corrects_the_verdict_of_a_job_that_had_finished_unseen(cloud, box, here, tacho):
    job = "timeout 80 sh -c 'until [ -e ~/go ]; do sleep 0.1; done'; echo weights > model"
    placement = launch(here, cloud.url("trainer"), job, outputs=["model"])
    (box.machine.folder / "go").touch()
    until(lambda: not tacho.recordings(box.machine.home / "hosted")[0].is_being_written())
    cloud.log(box, "compute.instances.preempted", 3 * 3600)
    cut_power(tacho, box)
    pull_to_the_end(placement)
    verdict = tacho.why()
    assert verdict["cause"] == "evicted" and verdict["duration"] >= 3 * 3600
    power_on(box)
    assert tacho("fetch").returncode == 0
    assert (tacho.why()["cause"], (tacho.folder / "model").read_text()) == ("ok", "weights\n")


@pytest.mark.parametrize("status", ["RUNNING", "SUSPENDED"])
def test_a_job_that_may_be_alive_is_not_given_up(cloud, box, here, status):
    placement = launch(here, cloud.url("trainer"))
    box.machine.link.cut(stay_down=True)
    box.status = status
    for _ in range(2):  # on the old connection, and on a new one
        with pytest.raises(Unreachable):
            runs.pull(placement)
    assert not placement.is_complete and is_untouched(box)


# Before anything is contacted


def test_a_dry_run_contacts_nothing(cloud, tacho):
    done = tacho.run(["true"], "--target", "gce://lab?label=pool=gpu&user=ada&start=true", "--dry-run")
    wanted = {"project": "lab", "labels": {"pool": "gpu"}, "user": "ada", "start": "true"}
    assert (json.loads(done.stdout)["instance"], cloud.calls) == (wanted, [])


@pytest.mark.parametrize(
    ("url", "fix"),
    [
        ("gce://lab/trainer", "PROJECT/ZONE/INSTANCE"),
        ("gce://lab/zone/Trainer", "lower case"),
        ("gce://lab/zone/trainer?label=a=b", "for a pool"),
        ("gce://lab?label=gpu", "KEY=VALUE"),
        ('gce://lab?label=a=b") OR (x', "KEY=VALUE"),
        ("gce://lab/zone/trainer?internal", "use address, start"),
        ("gce://lab/zone/trainer?start=maybe", "true or false"),
        ("gce://lab/zone/trainer?user=a%0Aroot", "user's name"),
    ],
)
def test_a_bad_address_is_refused(url, fix):
    with pytest.raises(TachoError, match=fix):
        Address.parse(url)


def test_googles_refusals_are_passed_on(cloud, here, monkeypatch):
    url = "gce://lab/us-central1-a/typo"
    with pytest.raises(TachoError, match="no instance typo in lab/us-central1-a"):
        launch(here, url)
    cloud.refusals = {"get": [(403, "Required 'compute.instances.get' permission"), (503, "Backend Error")]}
    with pytest.raises(TachoError, match=r"look up typo: Required 'compute.instances.get' permission. Check"):
        launch(here, url)
    monkeypatch.setattr(api, "_PASSING_TRIES", 1)
    with pytest.raises(Unreachable, match="Backend Error"):
        launch(here, url)


def test_missing_credentials_name_the_command_that_gives_them():
    from google.auth.exceptions import DefaultCredentialsError

    def attempt():
        raise DefaultCredentialsError("none were found")

    with pytest.raises(TachoError, match="gcloud auth application-default login"):
        api.call("look up trainer", attempt)


def test_only_the_services_in_use_are_imported_and_the_package_still_works(cloud, tacho):
    code = """if True:
        import sys
        from tachograph.targets.gce import library
        client = library.compute("instances")
        assert "google.cloud.compute_v1.services.disks" not in sys.modules
        from google.cloud import compute_v1
        assert compute_v1.DisksClient and compute_v1.types.Disk and type(client) is compute_v1.InstancesClient
    """
    subprocess.run([sys.executable, "-c", code], env=tacho.env, check=True)
