"""`tacho fetch`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from tachograph.cli.arguments import add_run
from tachograph.common.errors import TachoError
from tachograph.record import store
from tachograph.targets import runs


def add_arguments(parser: ArgumentParser) -> None:
    add_run(parser)


def execute(arguments: Namespace) -> None:
    run = store.find(arguments.run)
    placements = [
        placement
        for placement in run.placements()
        if any(map(placement.state.get, ("outputs", "is_cut_short")))
    ]
    if not placements:
        raise TachoError(f"{run.name} has no outputs on another machine: a job file's `outputs` names them")
    for placement in placements:
        runs.target_of(placement).fetch_outputs(placement)
