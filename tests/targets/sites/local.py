import sys

import pytest

from tests.targets.sites import Site


@pytest.fixture
def local_site(driver):
    return Site([], sys.executable, "local")
