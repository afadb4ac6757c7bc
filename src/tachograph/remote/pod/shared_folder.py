"""The folder that a pod's containers share, and what they find in it."""

from __future__ import annotations

import json
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from tachograph.record import layout
from tachograph.system import procfs
from tachograph.targets.protocol import pod_log
from tachograph.targets.protocol.pod_log import PodSettings


class Pod:
    """This pod, as seen from inside one of its containers."""

    def __init__(self, root: str) -> None:
        self.root = Path(root)
        self.sent = self.root / pod_log.SENT
        self.settings = PodSettings(**json.loads((self.sent / pod_log.SETTINGS_FILE).read_bytes()))
        self.rank = int(os.environ.get(pod_log.RANK_VARIABLE, 0))
        self.run_folder = self.root / "runs" / self.settings.run_id
        has_claim = self.settings.job["kubernetes"]["record_claim"]
        self.home_on_claim = self.root / pod_log.HOME_ON_CLAIM if has_claim else None
        self.exec_locks = self.root / "visitors"  # each `exec` holds a lock on a file in it
        self.collected = self.root / pod_log.COLLECTED

    def announce_supervisor(self) -> None:
        """Notes that this process is about to become the supervisor. The containers share their pids."""
        own = procfs.stat_of(os.getpid())
        assert own
        layout.write_json(str(self.root / "supervisor.json"), {"pid": os.getpid(), "ticks": own.start_ticks})

    def supervisor(self) -> dict[int, int]:
        """The supervisor's start time by its pid, once the job's container has started."""
        with suppress(FileNotFoundError):
            found = json.loads((self.root / "supervisor.json").read_bytes())
            return {found["pid"]: found["ticks"]}
        return {}

    def has_record(self) -> bool:
        return any(self.run_folder.glob(f"{layout.RECORDERS}/*/{layout.METADATA}"))

    def has_ended(self) -> bool:
        return any(not procfs.is_alive(*process) for process in self.supervisor().items())


def in_background(work: Callable[..., object], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread
