"""Which code is the user's own, and which frame stands for a stack."""

import json
import os
import shutil

import pytest

from tachograph.record.frames import Frame, frame_to_name
from tachograph.system.source import Sources


@pytest.mark.parametrize(
    ("files", "own"),
    [
        ({}, True),
        ({"mine-1.dist-info/RECORD": "mine/data.py,,"}, False),
        ({"Other_Name-1.dist-info/RECORD": "mine/data.py,,"}, False),
        (
            {
                "project-1.dist-info/RECORD": "mine/data.py,,",
                "project-1.dist-info/direct_url.json": json.dumps({"url": "file:///src"}),
            },
            True,
        ),
        (
            {"mine-1.dist-info/direct_url.json": json.dumps({"url": "file:///conda/feedstock_root/work"})},
            False,
        ),
    ],
)
def test_an_installed_package_is_the_users_unless_it_came_from_an_index(tmp_path, files, own):
    packages = tmp_path / "lib/python3.12/site-packages"
    for name, content in {"mine/data.py": "\ufeffkept = []\r\n", **files}.items():
        (packages / name).parent.mkdir(parents=True, exist_ok=True)
        (packages / name).write_text(content)
    frame = Frame(str(packages / "mine/data.py"), 1, "load")
    assert Sources(started_at=2e10).describe(frame, os.getpid())[3:] == ("kept = []", own)
    assert Sources(started_at=0).describe(frame, os.getpid()).source is None  # edited since the job began
    assert not Sources(2e10).describe(Frame(shutil.__file__, 1, "copy"), os.getpid()).own


TORCH = Frame("/env/lib/python3.12/site-packages/torch/nn.py", 1, "forward")
PACKAGE = Frame("/env/lib/python3.12/site-packages/trainer/loop.py", 2, "fit")
SCRIPT = Frame("/app/train.py", 3, "<module>", own=True)
LAUNCHER = Frame("/env/bin/trainer", 8, "<module>", own=True)
GENERATED = Frame("<string>", 2, "__init__", own=True)
SPAWN = Frame("/usr/lib/python3.12/multiprocessing/spawn.py", 9, "spawn_main")


@pytest.mark.parametrize(
    ("stack", "named"),
    [
        ((TORCH, PACKAGE, SCRIPT), SCRIPT),
        ((TORCH, PACKAGE, LAUNCHER), PACKAGE),
        ((GENERATED, SCRIPT), SCRIPT),
        ((TORCH, GENERATED), GENERATED),
        ((TORCH, SPAWN, GENERATED), TORCH),
        ((), None),
    ],
)
def test_the_frame_to_name(stack, named):
    assert frame_to_name(stack) == named
