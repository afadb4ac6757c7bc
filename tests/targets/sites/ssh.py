import sys
from pathlib import Path

import pytest

from tests.helpers import needs
from tests.helpers.targets import OLDEST_PYTHON
from tests.rigs import nvml
from tests.rigs.portable import SYSTEM_PYTHON
from tests.targets.sites import Site


@pytest.fixture
def gpu_machine(machines, nvml_library, tmp_path):
    """It has the GPUs, and only the oldest Python to run tacho with."""
    driver = nvml.Driver(nvml_library, tmp_path / "nvml-state")
    machine = machines(env=driver.env, python=needs.program(str(OLDEST_PYTHON)))
    (machine.folder / "bin/py-spy").symlink_to(Path(sys.executable).with_name("py-spy"))
    return machine


@pytest.fixture
def ssh_site(gpu_machine, tacho):
    target = gpu_machine.introduce(tacho)
    return Site(["--target", target], SYSTEM_PYTHON, target)
