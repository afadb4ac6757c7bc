"""The objects as YAML, for people and for `kubectl create`."""

from __future__ import annotations

import re
from typing import Any

import yaml

from tachograph.cluster.api import Object


def as_yaml(objects: list[Object], namespace: str) -> str:
    placed = [one | {"metadata": one["metadata"] | {"namespace": namespace}} for one in objects]
    return str(yaml.dump_all(placed, Dumper=_Readable, sort_keys=False)).rstrip()


class _Readable(yaml.SafeDumper):  # type: ignore[misc]
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_str(self, text: str) -> Any:
        # Kubernetes reads YAML 1.1 its own way: bare, `y` is true and `1e3` is a number.
        is_word = re.fullmatch(r"[A-Za-z/][\w./-]+", text)
        return self.represent_scalar(
            "tag:yaml.org,2002:str", text, "|" if "\n" in text else None if is_word else '"'
        )


_Readable.add_representer(str, _Readable.represent_str)
