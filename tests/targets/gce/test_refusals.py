"""What is settled before an instance is reached."""

import json
import subprocess
import sys

import pytest

from tachograph.common.errors import TachoError
from tachograph.targets.base import Unreachable
from tachograph.targets.gce import api
from tests.helpers.gce import launch


def test_a_dry_run_contacts_nothing(cloud, tacho):
    done = tacho.run(["true"], "--target", "gce://lab?label=pool=gpu&user=ada&start=true", "--dry-run")
    wanted = {"project": "lab", "labels": {"pool": "gpu"}, "user": "ada", "start": "true"}
    assert (json.loads(done.stdout)["instance"], cloud.calls) == (wanted, [])


def test_googles_refusals_are_passed_on(cloud, here, monkeypatch):
    url = "gce://lab/us-central1-a/typo"
    with pytest.raises(TachoError, match="no instance typo in lab/us-central1-a"):
        launch(here, url)
    cloud.refusals = {"get": [(403, "Required 'compute.instances.get' permission"), (503, "Backend Error")]}
    with pytest.raises(TachoError, match=r"look up typo: Required 'compute.instances.get' permission. Check"):
        launch(here, url)
    monkeypatch.setattr(api, "_MAX_TRANSIENT_FAULTS", 1)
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
