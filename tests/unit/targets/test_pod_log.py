"""The lines of a sidecar's log."""

import random

import pytest

from tachograph.targets.protocol.pod_log import Piece, PodLogLine


@pytest.mark.parametrize("name", ["../escape", "/etc/passwd", ".hidden", ""])
def test_a_line_that_names_no_file_of_a_record_is_ignored(name):
    assert PodLogLine.decode(PodLogLine("a", 0, 0, 0, [Piece(name, 0, b"x")]).encode()) is None


def test_a_line_that_is_cut_anywhere_is_ignored():
    line = PodLogLine("a", 0, 0, 0, [Piece("samples", 7, random.Random(0).randbytes(100))])
    text = line.encode()
    assert PodLogLine.decode(text) == line
    assert not any(
        PodLogLine.decode(text[:cut]) or PodLogLine.decode(text[cut:]) for cut in range(1, len(text) - 4)
    )
