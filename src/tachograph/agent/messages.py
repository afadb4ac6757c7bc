"""The classes of kubelet.proto, made on import: generated code would demand one release of protobuf."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

SOURCE = Path(__file__).with_name("kubelet.proto")

_PACKAGE = "tachograph.agent"
_SCALARS = {"string": "TYPE_STRING", "bool": "TYPE_BOOL"}


def describe() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name=SOURCE.name, package=_PACKAGE, syntax="proto3")
    for name, body in re.findall(r"^message (\w+) \{(.*?)\}", SOURCE.read_text(), re.MULTILINE | re.DOTALL):
        fields = file.message_type.add(name=name).field
        for is_repeated, kind, field, number in re.findall(r"(repeated )?(\w+) (\w+) = (\d+);", body):
            fields.add(
                name=field,
                number=int(number),
                label="LABEL_REPEATED" if is_repeated else "LABEL_OPTIONAL",
                type=_SCALARS.get(kind, "TYPE_MESSAGE"),
                type_name=None if kind in _SCALARS else f".{_PACKAGE}.{kind}",
            )
    return file


def message(name: str) -> Any:
    return message_factory.GetMessageClass(_POOL.FindMessageTypeByName(f"{_PACKAGE}.{name}"))


_POOL = descriptor_pool.DescriptorPool()
_POOL.Add(describe())
