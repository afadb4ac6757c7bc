"""The Python interface, where no job is run."""

import html
import re

import pytest

import tachograph
from tachograph import TachoError
from tests.helpers.long_records import gpu_node


def test_mistakes_name_their_remedy(tacho, monkeypatch):
    monkeypatch.setenv("TACHO_HOME", str(tacho.home))
    monkeypatch.chdir(tacho.folder)
    with pytest.raises(TachoError, match=r"tachograph\.Job"):
        tachograph.run("python train.py")
    with pytest.raises(TachoError, match="tacho ls"):
        tachograph.open("nope")
    with pytest.raises(TachoError, match="its id"):
        tachograph.open(3)
    assert not hasattr(tachograph, "nope")
    assert all(getattr(tachograph, name).__name__ == name for name in tachograph.__all__)


def test_the_timeline_shows_in_a_frame_of_its_own(tmp_path):
    chart = tachograph.open(gpu_node(tmp_path / "run", 60, "node-q", gpus=1).run_folder).timeline()
    inside = re.fullmatch(
        r'<iframe [^>]*sandbox="allow-scripts"[^>]* srcdoc="([^"]*)"></iframe>', chart._repr_html_()
    )
    assert html.unescape(inside[1]) == chart.html and "GPU-node-q-0" in chart.html
    assert len(repr(chart)) < 100
