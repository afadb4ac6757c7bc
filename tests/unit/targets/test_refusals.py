"""What is settled without contacting a target."""

import json

import pytest

from tachograph import Kubernetes
from tachograph.common.errors import TachoError
from tachograph.job.spec import DETAILED_VARIABLE
from tachograph.targets.gce.address import Address


@pytest.mark.parametrize("target", ["gpu-box", "ssh://", "ssh://box:port", "ssh://box/folder", "sftp://box"])
def test_a_target_that_is_none(tacho, target):
    done = tacho.run(["true"], "--target", target, "--dry-run")
    assert done.returncode == 125 and "ssh://[USER@]HOST[:PORT]" in done.stderr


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
def test_a_bad_compute_engine_address_is_refused(url, fix):
    with pytest.raises(TachoError, match=fix):
        Address.parse(url)


@pytest.mark.parametrize(
    "keys", [{"volumes": ["data"]}, {"secrets": ["a:b"]}, {"run_as_user": -1}, {"record_claim": "A"}]
)
def test_a_bad_kubernetes_section_is_refused(keys):
    with pytest.raises(TachoError, match=r"write|give|use"):
        Kubernetes(**keys)


def test_a_dry_run_prints_the_container_and_contacts_nothing(tacho):
    tacho.folder = tacho.folder / "project"  # apart from the store
    tacho.folder.mkdir()
    tacho.env["DOCKER_HOST"] = f"unix://{tacho.folder}/absent"
    (tacho.folder / "job.yaml").write_text(
        "command: [python, train.py]\nimage: example/trainer:1\nenv: {RATE: 1e-4}\nmounts: [data:/data:ro]\n"
        "resources: {memory: 1Gi, cpus: 1.5, shm: 64Mi, gpus: 2}\n"
    )
    plain, detailed = (
        json.loads(tacho("run", "-f", "job.yaml", "--dry-run", "--run-id", "x", *flags).stdout)
        for flags in ([], ["--detailed"])
    )
    host = plain["HostConfig"]
    assert (plain["Image"], plain["Cmd"]) == ("example/trainer:1", ["python", "train.py"])
    assert (plain["Env"], detailed["Env"]) == (["RATE=1e-4"], ["RATE=1e-4", f"{DETAILED_VARIABLE}=true"])
    limits = [host[key] for key in ("Memory", "MemorySwap", "NanoCpus", "ShmSize")]
    assert (limits, host["DeviceRequests"][0]["Count"]) == ([1 << 30, 1 << 30, 1.5e9, 64 << 20], 2)
    mounts = {mount["Source"]: (mount["Target"], mount["ReadOnly"]) for mount in host["Mounts"]}
    assert mounts[str(tacho.folder)] == (plain["WorkingDir"], False)
    assert mounts[f"{tacho.folder}/data"] == ("/data", True)
    assert not tacho.home.exists()
