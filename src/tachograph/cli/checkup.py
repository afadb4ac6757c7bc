"""`tacho doctor`."""

from __future__ import annotations

import json

from tachograph.cli.verdict_text import printable
from tachograph.targets import abilities


def show(as_json: bool) -> None:
    found = abilities.survey()
    if as_json:
        print(json.dumps([ability._asdict() for ability in found], indent=2))
        return
    width = max(len(ability.name) for ability in found)
    for ability in found:
        print(printable(f"{'yes' if ability.ok else 'no':<4}{ability.name:<{width}}  {ability.detail}"))
        if ability.remedy:
            print(printable(f"{'':<{width + 6}}{ability.remedy}"))
