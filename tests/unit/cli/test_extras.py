"""A command that lacks its extra names it."""

import subprocess
import sys

import pytest

from tests.helpers import stored

OPTIONAL = "docker", "google", "grpc", "kubernetes", "mlflow", "requests", "urllib3", "wandb", "yaml"
WITHOUT_THEM = f"""
import sys
sys.modules.update(dict.fromkeys({OPTIONAL}))
from tachograph.cli.main import main
sys.exit(main())
"""


@pytest.mark.parametrize(
    ("extra", "command"),
    [
        ("kubernetes", "run --target k8s:///lab --image any -- true"),
        ("kubernetes", "agent --node any"),
        ("gce", "run --target gce://lab/us-central1-a/trainer -- true"),
        ("wandb", "export --format wandb --to team/project/id"),
        ("mlflow", "export --format mlflow --to id"),
    ],
)
def test_the_remedy_is_given(tacho, extra, command):
    stored.unpack("case-page_cache", tacho.home / "runs")
    words = [sys.executable, "-c", WITHOUT_THEM, *command.split()]
    said = subprocess.run(words, env=tacho.env, cwd=tacho.folder, capture_output=True, text=True).stderr
    assert f"pip install '.[{extra}]'" in said and "Traceback" not in said, said
