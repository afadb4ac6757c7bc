"""Each module that asks for them gets a Chromium and a server of its own."""

import pytest

from tests.helpers.dashboard import served
from tests.rigs.browser import chromium, new_page


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture(scope="module")
def server(browser, tmp_path_factory):
    with served(tmp_path_factory.mktemp("dashboard")) as started:
        yield started


@pytest.fixture
def page(browser):
    with new_page(browser) as opened:
        yield opened
