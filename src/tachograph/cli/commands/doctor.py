"""`tacho doctor`."""

from __future__ import annotations

import json
from argparse import ArgumentParser, Namespace

from tachograph.cli.arguments import add_json
from tachograph.cli.terminal import printable
from tachograph.targets.local import doctor


def add_arguments(parser: ArgumentParser) -> None:
    add_json(parser)


def execute(arguments: Namespace) -> None:
    checks = doctor.survey()
    if arguments.json:
        print(json.dumps([check._asdict() for check in checks], indent=2))
        return
    width = max(len(check.name) for check in checks)
    for check in checks:
        print(printable(f"{'yes' if check.ok else 'no':<4}{check.name:<{width}}  {check.detail}"))
        if check.remedy:
            print(printable(f"{'':<{width + 6}}{check.remedy}"))
