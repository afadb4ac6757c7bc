"""A key is added for each login, and always taken out again."""

import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tachograph.common.errors import TachoError
from tachograph.targets.gce import login
from tests.helpers import needs
from tests.helpers.command import until
from tests.helpers.gce import METADATA, NOTE, OTHERS_KEYS, is_untouched, log_in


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
    cloud.is_frozen = True  # so that all ten write with one fingerprint
    with ThreadPoolExecutor(10) as pool:
        logins = pool.map(log_in, [cloud.url("trainer")] * 10)
        until(lambda: cloud.calls.count("set_metadata") == 10, 100)
        cloud.is_frozen = False
        list(logins)
    assert is_untouched(box) and cloud.stale_writes >= 9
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
    until(lambda: box.machine.link.connections, 100)
    assert not is_untouched(box)
    os.killpg(run.pid, number)
    assert run.wait(60) in (128 + number, -signal.SIGKILL)
    if number == signal.SIGKILL:
        until(lambda: is_untouched(box), 60)
    assert is_untouched(box) and not list(private.glob("tacho-key-*"))


def test_a_key_that_is_still_on_its_way_in_comes_out_too(cloud, box, tacho):
    cloud.is_frozen = True
    listing = tacho.start("gpus", "--target", cloud.url("trainer"))
    until(lambda: "wait" in cloud.calls, 100)
    listing.terminate()
    until(lambda: "list_operations" in cloud.calls, 100)
    cloud.is_frozen = False
    until(lambda: cloud.calls.count("set_metadata") == 2 and is_untouched(box))


def test_transient_faults_are_outlasted(cloud, box, here):
    cloud.refusals = {
        "get": [(503, "Backend Error")],
        "wait": [(502, "Bad Gateway")],
        "set_metadata": [
            (400, "The resource 'trainer' is not ready"),
            (403, "Rate Limit Exceeded"),
            (403, "Quota exceeded for quota metric 'Queries'"),
        ],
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


@pytest.mark.parametrize("strangers", [0, 3], ids=["alone", "after other denials"])
def test_a_slow_key_is_awaited_at_an_sshd_that_locks_out(cloud, machines, here, strangers):
    machine = machines(server=needs.rig("openssh/bin/sshd"))
    box, log = cloud.add("trainer", machine), machine.folder / "sshd.log"
    box.has_agent, box.started_at = False, box.started_at - 3600
    with ThreadPoolExecutor(1) as pool:
        attempt = pool.submit(log_in, cloud.url("trainer"))
        until(lambda: "authenticating user" in log.read_text(), 90)
        settings = ("BatchMode=yes", "StrictHostKeyChecking=no", "UserKnownHostsFile=/dev/null")
        stranger = [
            "ssh",
            *(f"-o{it}" for it in settings),
            f"-i{machine.folder}/key",
            f"-p{machine.server_port}",
        ]
        for _ in range(strangers):
            subprocess.run([*stranger, "127.0.0.1", "true"], capture_output=True)
        awaited = ("drop connection", 1) if strangers else ("authenticating user", 4)
        until(lambda: log.read_text().count(awaited[0]) >= awaited[1] or attempt.done(), 90)
        box.has_agent = True
        attempt.result()
    assert strangers or "penalty" not in log.read_text()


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
