"""What a run's objects are called, and how they are found again."""

from __future__ import annotations

import os
import re

from tachograph.cluster.claims import PREFIX

JOB, SIDECAR = "job", "tacho"  # the containers
NAME_ANNOTATION, RUN_ANNOTATION = f"{PREFIX}/name", f"{PREFIX}/run"
# The Job controller puts these on its pods.
JOB_LABEL, RANK_ANNOTATION = "batch.kubernetes.io/job-name", "batch.kubernetes.io/job-completion-index"


def new_name(job_name: str) -> str:
    """Short enough for a pod's host name."""
    slug = re.sub("[^a-z0-9]+", "-", job_name.lower())[:30].strip("-")
    return "-".join(filter(None, ("tacho", slug, os.urandom(4).hex())))


def tag_of(name: str) -> str:
    return name.rpartition("-")[2]
