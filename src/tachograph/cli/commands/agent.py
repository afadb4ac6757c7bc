"""`tacho agent`."""

from __future__ import annotations

import os
import re
from argparse import ArgumentParser, Namespace
from pathlib import Path

from tachograph.cli.arguments import duration
from tachograph.common.errors import TachoError
from tachograph.common.extras import require

_CDI_FOLDERS = ("/etc/cdi", "/var/run/cdi")
# Longer than the recorder's, which can then stop its own job and record why.
_GRACE_SECONDS = 15.0
_INTERVAL_SECONDS = 2.0
_MIN_INTERVAL_SECONDS = 0.1


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--node", default=os.environ.get("NODE_NAME"), metavar="NAME", help="this node ($NODE_NAME)")
    add(
        "--kubeconfig",
        default=os.environ.get("KUBECONFIG"),
        metavar="FILE",
        help="how to reach the cluster ($KUBECONFIG, or else the pod's service account)",
    )
    add("--kubelet-folder", default="/var/lib/kubelet", metavar="FOLDER", help="kubelet's (/var/lib/kubelet)")
    add(
        "--cdi-folder",
        action="append",
        metavar="FOLDER",
        help=f"the runtime's CDI files; repeatable, and the last is written ({', '.join(_CDI_FOLDERS)})",
    )
    add(
        "--interval",
        type=duration,
        default=_INTERVAL_SECONDS,
        metavar="DURATION",
        help=f"between readings of the GPUs ({_INTERVAL_SECONDS:g}s)",
    )
    add(
        "--grace",
        type=duration,
        default=_GRACE_SECONDS,
        metavar="DURATION",
        help=f"how long a pod may stay over its share, and then ignore SIGTERM ({_GRACE_SECONDS:g}s)",
    )
    add("--mps-pipe", metavar="FOLDER", help="make shares join the MPS daemon that has this pipe folder")


def execute(arguments: Namespace) -> None:
    # The name goes into the selectors that keep the agent to its own node's objects.
    if not re.fullmatch(r"[a-z0-9][a-z0-9.-]{0,252}", arguments.node or ""):
        raise TachoError("give this node's name, as `kubectl get nodes` shows it, with --node or NODE_NAME")
    if arguments.interval < _MIN_INTERVAL_SECONDS:
        raise TachoError(f"--interval is too short: give {_MIN_INTERVAL_SECONDS * 1000:g}ms or more")
    require("kubernetes", "kubernetes", "grpc", "google.protobuf")
    from tachograph.agent.main import AgentSettings, serve

    serve(
        AgentSettings(
            arguments.node,
            arguments.kubeconfig,
            Path(arguments.kubelet_folder).absolute(),
            [Path(folder) for folder in arguments.cdi_folder or _CDI_FOLDERS],
            arguments.interval,
            arguments.grace,
            arguments.mps_pipe and os.path.abspath(arguments.mps_pipe),
        )
    )
