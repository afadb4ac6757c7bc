"""The CUDA build of PyTorch: on the simulated GPU, or with --real-gpu on this machine's own."""

import functools
import subprocess
import sys
import textwrap

import pytest

from tachograph.common.units import GIB, MIB
from tests.rigs import cuda

CONTEXT_MIB = 300
ROOM = 4 * GIB


class Gpu:
    """Runs scripts on a GPU that has 4 GiB for tensors."""

    def __init__(self, tacho, python, cap):
        self._tacho, self.python, self.cap = tacho, python, cap

    def command(self, code, name="train.py"):
        (self._tacho.folder / name).write_text(textwrap.dedent(code))
        return [self.python, name]

    def verdict_of(self, code, *flags):
        self.done = self._tacho.run(self.command(code), *self.cap, *flags, timeout=280)
        return self._tacho.why()


def pytest_collection_modifyitems(config, items):
    for item in items:
        if item.get_closest_marker("simulated_gpu" if config.getoption("real_gpu") else "real_gpu"):
            item.add_marker(pytest.mark.skip(reason="is for the other kind of GPU"))


@pytest.fixture(scope="session")
def simulated_python(tmp_path_factory):
    return functools.cache(lambda version: cuda.build(tmp_path_factory.mktemp("cuda"), version))


@functools.cache
def real_total():
    code = "import torch; print(torch.cuda.mem_get_info()[1])"
    return int(subprocess.check_output([sys.executable, "-c", code]))


@pytest.fixture
def gpu(request, tacho):
    if request.config.getoption("real_gpu"):
        tacho.env["TACHO_GPU_STATE"] = str(tacho.folder / "shares")
        cap = f"PYTORCH_ALLOC_CONF=per_process_memory_fraction:{ROOM / real_total()}"
        return Gpu(tacho, sys.executable, ["--env", cap])
    request.getfixturevalue("driver").set(total_mib=ROOM // MIB + CONTEXT_MIB, context_mib=CONTEXT_MIB)
    version = getattr(request, "param", cuda.DEFAULT_VERSION)
    return Gpu(tacho, request.getfixturevalue("simulated_python")(version), [])
