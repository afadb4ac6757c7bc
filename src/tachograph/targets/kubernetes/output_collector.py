"""Takes the outputs of an ended job from its pod, which waits for that when no claim keeps them."""

from __future__ import annotations

from contextlib import closing, suppress

from tachograph.cluster.api import ApiError
from tachograph.common.errors import TachoError
from tachograph.common.log import warn
from tachograph.common.units import format_duration
from tachograph.record.placement import Placement
from tachograph.targets.kubernetes.exec_session import ExecInterrupted, ExecSession
from tachograph.targets.kubernetes.namespace import Namespace, may_be_transient
from tachograph.targets.protocol import outputs
from tachograph.targets.protocol.pod_log import COLLECTED, COLLECTION_SECONDS

_MAX_INTERRUPTIONS = 10  # each session keeps the pod waiting, so they must not go on for ever


class OutputCollector:
    """Fetches one run's outputs, and counts the attempts that were cut off."""

    def __init__(self, namespace: Namespace) -> None:
        self._namespace = namespace
        self._interruptions = 0
        self._has_told_of_delay = False

    def attempt(self, pod: str, placement: Placement) -> bool:
        """Fetches the outputs, and lets the pod end. Returns False if it is worth trying again."""
        try:
            with closing(ExecSession(self._namespace, pod)) as session:
                outputs.fetch(session.call, placement)
        except (TachoError, OSError) as error:
            if not self._may_retry(error):
                warn(
                    f"the outputs could not be brought back: {error}. The pod keeps them for up to "
                    f"{format_duration(COLLECTION_SECONDS)} more: try `tacho fetch {placement.run_id}`"
                )
                return True
            if not self._has_told_of_delay:
                self._has_told_of_delay = True
                warn(f"the outputs cannot be brought back for now: {error}")
            return False
        placement.state["was_collected"] = True
        placement.save()
        # If the sidecar does not hear this, it only waits longer.
        with suppress(ApiError), closing(ExecSession(self._namespace, pod, COLLECTED)) as session:
            session.await_end()
        return True

    def _may_retry(self, error: Exception) -> bool:
        if isinstance(error, ExecInterrupted):
            self._interruptions += 1
            return self._interruptions <= _MAX_INTERRUPTIONS
        return isinstance(error, ApiError) and may_be_transient(error)
