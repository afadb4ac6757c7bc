import pytest

from tests.helpers.records import Record


@pytest.fixture
def record(tmp_path):
    return Record(tmp_path / "run").stays_running()
