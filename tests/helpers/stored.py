"""The real runs in `tests/record/stored`, each with the verdict that it should get."""

import json
import subprocess
from dataclasses import asdict

from tachograph.diagnosis.diagnose import diagnose
from tachograph.record.run import StoredRun
from tests.helpers.needs import ROOT

FOLDER = ROOT / "tests/record/stored"
NAMES = sorted(path.name.removesuffix(".tar.gz") for path in FOLDER.glob("*.tar.gz"))


def unpack(name, parent):
    """Returns the run's folder, which has that name. So do the run and its id."""
    parent.mkdir(parents=True, exist_ok=True)
    subprocess.run(["tar", "--no-same-owner", "-xzf", FOLDER / f"{name}.tar.gz", "-C", parent], check=True)
    return parent / name


def verdict_of(name, parent):
    """The verdict that today's rules give, as JSON."""
    run = StoredRun.open(unpack(name, parent))
    return json.loads(json.dumps(asdict(diagnose(run, run.recordings()))))


def expected_verdict(name):
    return json.loads((FOLDER / f"{name}.json").read_text())
