"""`tacho ui`."""

from __future__ import annotations

import os
import secrets
import socket
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from urllib.parse import quote

from tachograph.common.errors import TachoError
from tachograph.common.log import warn
from tachograph.dashboard.runs import Runs
from tachograph.dashboard.server import serve
from tachograph.record import store

_MIN_TOKEN_CHARACTERS = 16
_TOKEN_BYTES = 24
_MAX_PORT = 65535


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "run", nargs="?", metavar="RUN", help="an id, a name or a run folder (default: the list of runs)"
    )
    parser.add_argument("--port", type=_port, default=0, help="on 127.0.0.1 (default: any that is free)")


def execute(arguments: Namespace) -> None:
    run = store.find(arguments.run) if arguments.run else None
    # Never a flag, which every user of the machine could read.
    token = os.environ.get("TACHO_UI_TOKEN") or secrets.token_urlsafe(_TOKEN_BYTES)
    if len(token) < _MIN_TOKEN_CHARACTERS:
        raise TachoError(
            f"TACHO_UI_TOKEN is too easy to guess: give it {_MIN_TOKEN_CHARACTERS} characters or more"
        )
    try:
        listener = socket.create_server(("127.0.0.1", arguments.port))
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else str(error)
        raise TachoError(f"cannot use port {arguments.port} ({reason}): give another --port") from None
    port = listener.getsockname()[1]
    view = f"#run={quote(run.id, safe='')}" if run else ""
    print(f"http://127.0.0.1:{port}/?token={quote(token, safe='')}{view}", flush=True)
    tunnel = f"ssh -L {port}:127.0.0.1:{port} {socket.gethostname()}"
    warn(f"open that address; from another machine, after `{tunnel}`. Ctrl-C ends it.")
    serve(listener, Runs(run), token)


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > _MAX_PORT:
        raise ArgumentTypeError(f"{text!r} is not a port: give a number up to {_MAX_PORT}")
    return int(text)
