import tempfile

import pytest

from tests.helpers.real_jobs import Jobs
from tests.rigs.network import loopback_only


@pytest.fixture
def jobs(tacho, confine):
    # Not pytest's folder, whose path is too long for the sockets of Ray and multiprocessing.
    with tempfile.TemporaryDirectory() as scratch, loopback_only():
        yield Jobs(tacho, confine, scratch)
