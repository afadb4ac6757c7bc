"""Whoever may read a part of a record can do so from the moment that it has a name."""

import os
import stat

import pytest

from tachograph.record import home, layout

TEAMS, PRIVATE = 0o2750, 0o700


@pytest.fixture
def umask():
    before = os.umask(0o022)
    yield os.umask
    os.umask(before)


def mode_of(path):
    return stat.S_IMODE(os.stat(path).st_mode)


def note_modes(monkeypatch, function):
    """The mode of each thing as `os.<function>` has just made it."""
    modes, make = [], getattr(os, function)

    def noting(path, *arguments):
        result = make(path, *arguments)
        modes.append(mode_of(path))
        return result

    monkeypatch.setattr(os, function, noting)
    return modes


FILE_MODES = [(layout.SHARED_MODE, 0o644), (TEAMS, 0o640), (PRIVATE, 0o600)]


@pytest.mark.parametrize(("above", "mode"), FILE_MODES)
def test_a_file_is_made_with_its_final_mode(tmp_path, monkeypatch, umask, above, mode):
    tmp_path.chmod(above)
    modes = note_modes(monkeypatch, "open")
    os.close(layout.open_private(str(tmp_path / "events")))
    assert modes == [mode] == [mode_of(tmp_path / "events")]


@pytest.mark.parametrize(("above", "mode"), FILE_MODES)
def test_a_strict_umask_does_not_close_a_file_to_its_readers(tmp_path, umask, above, mode):
    tmp_path.chmod(above)
    umask(0o077)
    os.close(layout.open_private(str(tmp_path / "events")))
    assert mode_of(tmp_path / "events") == mode


@pytest.mark.parametrize("mode", [TEAMS, PRIVATE])
def test_a_folder_is_made_with_its_final_mode(tmp_path, monkeypatch, umask, mode):
    tmp_path.chmod(mode)
    modes = note_modes(monkeypatch, "mkdir")
    home.make_folder(tmp_path / "run")
    assert modes == [mode] == [mode_of(tmp_path / "run")]
