"""A state folder that holds no heap files."""

import os

from tachograph.heap.watcher import HeapWatcher, read_heaps


def test_strays_are_ignored(tmp_path):
    for name in "notes.txt", "x-y.heap", "-.off", "9" * 30 + "-1.heap":
        (tmp_path / name).touch()
    (tmp_path / "1-2.heap").mkdir()
    (tmp_path / "3-4.heap").symlink_to("missing")
    os.mkfifo(tmp_path / "5-6.heap")
    assert HeapWatcher(str(tmp_path)).poll() == read_heaps(str(tmp_path / "missing")) == []
