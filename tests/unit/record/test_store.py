import os

import pytest

from tachograph.common.errors import TachoError
from tachograph.record import create, store


@pytest.fixture
def runs(tmp_path, monkeypatch):
    monkeypatch.setenv("TACHO_HOME", str(tmp_path))
    for age, name in ((200, "older"), (100, "newer")):
        folder = tmp_path / "runs" / name
        create.create_run_folder(str(folder), name, folder.parents[1].stat().st_mtime - age)
        os.utime(folder / "recorders", (folder.stat().st_mtime - age,) * 2)
    return tmp_path / "runs"


def test_the_run_before_does_not_stand_in_for_a_damaged_latest_run(runs):
    (runs / "newer/manifest.json").write_text("{")
    with pytest.raises(TachoError, match=r"newer/manifest.json is damaged.*may be the latest run"):
        store.find(None)
    assert store.find("older").id == "older"


def test_an_older_damaged_run_is_not_in_the_way(runs):
    (runs / "older/manifest.json").write_text("{")
    assert store.find(None).id == "newer"
