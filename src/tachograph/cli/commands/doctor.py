"""`tacho doctor`."""

from __future__ import annotations

import json
from argparse import ArgumentParser, Namespace

from tachograph.cli.arguments import add_json
from tachograph.cli.verdict_text import printable
from tachograph.targets.local import doctor


def add_arguments(parser: ArgumentParser) -> None:
    add_json(parser)


def execute(arguments: Namespace) -> None:
    found = doctor.survey()
    if arguments.json:
        print(json.dumps([ability._asdict() for ability in found], indent=2))
        return
    width = max(len(ability.name) for ability in found)
    for ability in found:
        print(printable(f"{'yes' if ability.ok else 'no':<4}{ability.name:<{width}}  {ability.detail}"))
        if ability.remedy:
            print(printable(f"{'':<{width + 6}}{ability.remedy}"))
