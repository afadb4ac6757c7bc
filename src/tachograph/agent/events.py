"""Kubernetes Events, by which the agent tells a pod's owner or a node's administrator."""

from __future__ import annotations

import time
from contextlib import suppress

from tachograph.cluster.api import Api, ApiError, Object
from tachograph.cluster.claims import DRIVER


def warn(api: Api, node: str, about: Object, reason: str, text: str) -> None:
    """A refusal is ignored, since the agent's log has the same."""
    now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    event = {
        "metadata": {"generateName": "tacho-agent-"},
        "involvedObject": about,
        "source": {"component": DRIVER, "host": node},
        "type": "Warning",
        "reason": reason,
        "message": text,
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
    with suppress(ApiError):
        api.create(f"/api/v1/namespaces/{about.get('namespace', 'default')}/events", event)
