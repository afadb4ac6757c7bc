"""What a run's objects are called, and how they are found again."""

from __future__ import annotations

import os
import re

from tachograph.cluster.claims import PREFIX

JOB, SIDECAR = "job", "tacho"  # the containers
NAME_ANNOTATION, RUN_ANNOTATION = f"{PREFIX}/name", f"{PREFIX}/run"
# The Job controller puts these on its pods.
JOB_LABEL, RANK_ANNOTATION = "batch.kubernetes.io/job-name", "batch.kubernetes.io/job-completion-index"

_MAX_SLUG_LENGTH = 30


def new_name(job_name: str) -> str:
    """A unique name for a Job, short enough for a pod's host name."""
    slug = re.sub("[^a-z0-9]+", "-", job_name.lower())[:_MAX_SLUG_LENGTH].strip("-")
    return "-".join(filter(None, ("tacho", slug, os.urandom(4).hex())))


def tag_of(name: str) -> str:
    return name.rpartition("-")[2]
