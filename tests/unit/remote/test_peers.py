"""How one sidecar measures its clock against another's."""

import socket
from types import SimpleNamespace

import pytest

from tachograph.remote.pod import peers


@pytest.mark.parametrize(("round_trip", "offset"), [(0.125, 59.9375), (2, None)])
def test_only_a_prompt_answer_tells_how_far_the_clocks_differ(monkeypatch, round_trip, offset):
    ours, theirs = socket.socketpair()
    monkeypatch.setattr(peers, "_connect", lambda _: ours)
    pod = SimpleNamespace(rank=1, settings=SimpleNamespace(name="job", password="secret"))
    clock = iter([1000, 1000 + round_trip]).__next__
    with theirs:
        theirs.sendall(b"1060")
        assert peers.Peers(pod, None, clock, None)._call(0, has_failed=False) == offset
