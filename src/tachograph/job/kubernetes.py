"""What a job may ask of a Kubernetes cluster."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tachograph.common.errors import TachoError
from tachograph.job import values

_OBJECT = r"[a-z0-9](?:[a-z0-9.-]{0,251}[a-z0-9])?"
_LABEL = r"[A-Za-z0-9](?:[A-Za-z0-9._-]{0,61}[A-Za-z0-9])?"
_PATH = r"/[^:\0]*"
_MAX_INT32 = 2**31 - 1


@dataclass(frozen=True)
class Kubernetes:
    """The settings of a job that only a Kubernetes target uses."""

    service_account: str | None = None
    run_as_user: int | None = None
    fs_group: int | None = None  # Kubernetes then gives this group every file of the volumes
    node_selector: Mapping[str, str] = field(default_factory=dict)
    tolerations: Sequence[Mapping[str, Any]] = ()  # as Kubernetes spells them
    volumes: Sequence[str] = ()  # CLAIM:/PATH_INSIDE[:ro]
    secrets: Sequence[str] = ()  # NAME for variables, or NAME:/PATH_INSIDE for files
    image_pull_secrets: Sequence[str] = ()
    record_claim: str | None = None  # a volume claim that keeps the whole record
    teardown_seconds: int = 60  # for which the other nodes may go on, once one has failed
    runtime_class: str | None = None
    priority_class_name: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)  # of the Job, its pods and all that it owns
    annotations: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        fields = vars(self)
        for key in ("volumes", "secrets", "image_pull_secrets"):
            fields[key] = values.texts(key, fields[key])
        for key in ("run_as_user", "fs_group"):
            if fields[key] is not None:
                fields[key] = values.integer(key, fields[key], 0, _MAX_INT32)
        fields["teardown_seconds"] = values.integer("teardown_seconds", self.teardown_seconds, 0, _MAX_INT32)
        for key in ("node_selector", "labels", "annotations"):
            fields[key] = values.words_by_name(key, fields[key])
        for key in (*self.labels, *self.annotations):
            _check(
                key, f"(?:{_OBJECT}/)?{_LABEL}", "the name of a label or an annotation: write [DOMAIN/]NAME"
            )
        for value in self.labels.values():
            _check(value, f"(?:{_LABEL})?", "a label's value: use up to 63 letters, digits and . _ -")
        fields["tolerations"] = values.as_tuple(self.tolerations)
        if not all(isinstance(toleration, Mapping) for toleration in self.tolerations):
            raise TachoError('give each of the tolerations as a dict, such as {"key": "gpu"}')
        for name in (
            self.service_account,
            self.record_claim,
            self.runtime_class,
            self.priority_class_name,
            *self.image_pull_secrets,
        ):
            _check(name, _OBJECT, "the name of a Kubernetes object: use small letters, digits, - and .")
        for volume in self.volumes:
            form = "a volume: write CLAIM:/PATH_INSIDE, or CLAIM:/PATH_INSIDE:ro"
            _check(volume, f"{_OBJECT}:{_PATH}(?::r[ow])?", form)
        for secret in self.secrets:
            form = "a secret: write NAME for variables, or NAME:/PATH_INSIDE for files"
            _check(secret, f"{_OBJECT}(?::{_PATH})?", form)


def _check(text: str | None, pattern: str, what: str) -> None:
    if text is not None and not (isinstance(text, str) and re.fullmatch(pattern, text)):
        raise TachoError(f"{text!r} is not {what}")
