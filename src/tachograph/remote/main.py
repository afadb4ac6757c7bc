"""Serves one connection from the user's tacho. No job depends on this process."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator

from tachograph.common.errors import TachoError
from tachograph.remote import hosting, launching
from tachograph.remote.folders import outputs, pruning, submission
from tachograph.remote.launch import Launch
from tachograph.targets.protocol.wire import Hangup, Wire, WireMessage


def serve() -> None:
    wire = Wire(sys.stdin.buffer, open(os.dup(1), "wb"))  # noqa: SIM115
    os.dup2(2, 1)  # a driver's chatter must not reach the wire
    try:
        while True:
            request = wire.receive().fields
            verb = request.pop("verb")
            if "run" in request:
                request["launch"] = Launch(request.pop("run"), request.pop("key", ""))
            if verb == "store":
                request["upload"] = wire.receive_all()
            try:
                wire.send_all(_VERBS[verb](**request))
            except (TachoError, OSError) as error:
                for _ in request.get("upload", ()):  # the sender is not listening yet
                    pass
                is_ours = isinstance(error, TachoError)
                wire.send_error(error if is_ours else TachoError(f"on {os.uname().nodename}: {error}"))
    except Hangup:
        os._exit(0)


def _gpus() -> Iterator[WireMessage]:
    from tachograph.gpus.listing import listing

    return (WireMessage({"gpu": gpu}) for gpu in listing())


_VERBS: dict[str, Callable[..., Iterator[WireMessage]]] = {
    "compare": submission.compare,
    "store": submission.store,
    "launch": launching.start_once,
    "pull": hosting.pull,
    "ask": hosting.ask,
    "outputs": outputs.list_outputs,
    "load": outputs.load,
    "remove": hosting.remove,
    "prune": pruning.after_removal,
    "gpus": _gpus,
}
