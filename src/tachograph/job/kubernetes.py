"""What a job may ask of a Kubernetes cluster."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Kubernetes:
    service_account: str | None = None
    run_as_user: int | None = None
    node_selector: Mapping[str, str] = field(default_factory=dict)
    tolerations: Sequence[Mapping[str, Any]] = ()  # as Kubernetes spells them
    volumes: Sequence[str] = ()  # CLAIM:/PATH_INSIDE[:ro]
    secrets: Sequence[str] = ()  # NAME for variables, or NAME:/PATH_INSIDE for files
    image_pull_secrets: Sequence[str] = ()
    record_claim: str | None = None  # a volume claim that keeps the whole record
