"""Keeps a whole copy of the record on a volume claim. On a thread of its own, since a mount can hang."""

from __future__ import annotations

import threading
from collections.abc import Callable
from pathlib import Path

from tachograph.record import create
from tachograph.record.events import Event, Warned
from tachograph.record.placement import Placement
from tachograph.record.run import StoredRun
from tachograph.remote.pod.shared_folder import Pod
from tachograph.targets.protocol import mirror, pod_log
from tachograph.targets.protocol.wire import WireMessage

_COPY_SECONDS = 2


def keep_copy(pod: Pod, folder: Path, has_ended: threading.Event, note: Callable[[Event], None]) -> None:
    assert pod.home_on_claim
    copy = Placement(pod.home_on_claim / "runs" / pod.settings.run_id, "a pod")
    name = pod_log.recorder_name(pod.settings.tag, pod.rank)
    known: dict[str, int] = {}
    is_last = has_warned = False
    while not is_last:
        is_last = has_ended.wait(_COPY_SECONDS)
        try:
            run = StoredRun.open(pod.run_folder)
            create.create_run_folder(str(copy.run_folder), run.name, run.created_at)
            for fields, data in mirror.changes(pod.run_folder, {folder.name: not is_last}, known):
                mirror.apply(copy, [WireMessage(_renamed(fields, folder.name, name), data)])
                if "file" in fields:
                    known[fields["file"]] = fields["offset"] + len(data)
                known.pop(fields.get("dropped", ""), None)
        except OSError as error:
            if not has_warned:
                remedy = ": set kubernetes.fsGroup" if isinstance(error, PermissionError) else ""
                note(Warned(topic="claim", text=f"cannot keep the record on the claim ({error}){remedy}"))
            has_warned = True


def _renamed(fields: dict[str, object], old: str, new: str) -> dict[str, object]:
    return {
        key: value.replace(old, new) if isinstance(value, str) else value for key, value in fields.items()
    }
