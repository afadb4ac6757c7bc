import signal
from contextlib import ExitStack

import pytest

from tests.helpers.command import Tacho
from tests.rigs import confinement, nvml, portable

# So that their assertions show the values too.
pytest.register_assert_rewrite("tests.helpers.cases", "tests.helpers.profile_jobs", "tests.helpers.real_jobs")


def pytest_addoption(parser):
    parser.addoption("--real-gpu", action="store_true", help="run tests/cuda on this machine's own GPU")


def pytest_configure():
    # Started in the background or under nohup, every job would inherit these as ignored.
    for number in (
        signal.SIGINT,
        signal.SIGQUIT,
        signal.SIGHUP,
        signal.SIGTSTP,
        signal.SIGTTIN,
        signal.SIGTTOU,
    ):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)


@pytest.fixture
def tacho(tmp_path):
    with ExitStack() as cleanup:
        yield Tacho(tmp_path, cleanup)


@pytest.fixture
def confine(tmp_path):
    """Makes real cgroup v1 limits, and returns the command prefix that enters them."""
    with ExitStack() as cleanup:
        yield lambda **limits: confinement.confine(cleanup, tmp_path, **limits)


@pytest.fixture(scope="session")
def nvml_library(tmp_path_factory):
    return nvml.build(tmp_path_factory.mktemp("nvml"))


@pytest.fixture
def driver(tacho, nvml_library, tmp_path):
    fake = nvml.Driver(nvml_library, tmp_path / "nvml-state")
    tacho.env |= fake.env
    return fake


@pytest.fixture(scope="session")
def portable_tacho():
    with portable.copy() as folder:
        yield folder
