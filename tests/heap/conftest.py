import pytest

from tests.helpers import heap_jobs


@pytest.fixture
def jobs(tmp_path):
    jobs = heap_jobs.Jobs(tmp_path)
    yield jobs
    jobs.close()


@pytest.fixture(scope="session")
def awkward(tmp_path_factory):
    """The path of awkward.c, compiled."""
    library = tmp_path_factory.mktemp("awkward") / "libawkward.so"
    return heap_jobs.compile_c(
        library, "-shared", "-fPIC", "-fno-builtin", "-pthread", heap_jobs.HERE / "awkward.c"
    )
