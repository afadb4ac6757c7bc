import pytest

from tests.heap import rig


@pytest.fixture
def jobs(tmp_path):
    jobs = rig.Jobs(tmp_path)
    yield jobs
    jobs.close()


@pytest.fixture(scope="session")
def awkward(tmp_path_factory):
    """The path of awkward.c, compiled."""
    library = tmp_path_factory.mktemp("awkward") / "libawkward.so"
    return rig.compile_c(library, "-shared", "-fPIC", "-fno-builtin", "-pthread", rig.HERE / "awkward.c")
