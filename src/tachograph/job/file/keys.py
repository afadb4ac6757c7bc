"""The job file's keys: the one table that the loader and the JSON Schema both follow.

`python -m tachograph.job.file.keys` prints the schema.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from tachograph.job.file.kinds import Command, Key, KeyGroup, ListOf, MapOf, Scalar, Schema
from tachograph.job.kubernetes import Kubernetes
from tachograph.job.spec import Job, Plugins, Resources

NO_COMMAND = ("\N{OBJECT REPLACEMENT CHARACTER}",)  # stands in until it is known whether one is given

_job = partial(Job, command=NO_COMMAND)
_YES, _NO = ("true", "yes", "on"), ("false", "no", "off")
_DECIMAL = r"\+?(\d{1,15}(\.\d*)?|\.\d+)([eE][-+]?\d{1,2})?"


def _any_case(*words: str) -> str:
    """A pattern that matches the words in any case. JSON Schema's patterns have no flag for that."""
    return "|".join("".join(f"[{letter}{letter.upper()}]" for letter in word) for word in words)


def _checked(check: Callable[[str], object]) -> Scalar:
    """A kind of text that must pass `check`."""

    def convert(text: str) -> str:
        check(text)
        return text

    return replace(_TEXT, convert=convert)


def _toleration(toleration_seconds: int | None = None, **rest: str) -> dict[str, Any]:
    return rest | ({} if toleration_seconds is None else {"tolerationSeconds": toleration_seconds})


def _choice(*words: str) -> Scalar:
    return Scalar(" or ".join(words), ("string",), "|".join(words))


_TEXT = Scalar("text", ("string", "number", "boolean"), suggests_quotes=True)
_SWITCH = Scalar("true or false", ("boolean", "string"), _any_case(*_YES, *_NO), lambda t: t.lower() in _YES)
_WHOLE = Scalar("a whole number", ("integer", "string"), r"\+?\d{1,15}(\.0*)?", lambda t: int(float(t)))
_CORES = Scalar("a number of cores, such as 0.5 or 8", ("number", "string"), _DECIMAL, float)
_PERCENT = Scalar(
    "a whole percentage, such as 25",
    ("integer", "string"),
    r"(?!1\.0*$)\+?\d{1,15}(\.0*)? ?%?",  # 1.0 may be meant as all of it
    lambda text: int(float(text.rstrip("%"))),
)
_GPUS = replace(_WHOLE, wanted="a whole number; for a part of one GPU, set gpuMemory or gpuCompute")
_SIZE = Scalar("a size, such as 32Gi", ("string",))
_SCRIPT = replace(
    _TEXT, wanted="one string, which may have several lines after `setup: |`", suggests_quotes=False
)
_TARGET = Scalar(
    "local, docker, ssh://[USER@]HOST[:PORT], gce://PROJECT/ZONE/INSTANCE or k8s://[CONTEXT]/NAMESPACE",
    ("string",),
    "local|docker|(ssh|gce|k8s)://.*",
)

_RESOURCES = {
    "memory": Key(_SIZE, "A real memory limit, such as 32Gi.", ("mem", "ram", "memlimit")),
    "cpus": Key(_CORES, "A real CPU quota, in cores.", ("cores",)),
    "shm": Key(_SIZE, "The size of a private /dev/shm.", ("shmsize", "sharedmemory")),
    "gpus": Key(_GPUS, "How many GPUs, whole unless a part is given.", ("accelerators", "nvidia.com/gpu")),
    "gpuMemory": Key(_SIZE, "Memory of each GPU, such as 20Gi; auto goes by earlier runs.", ("vram",)),
    "gpuCompute": Key(_PERCENT, "The percentage of each GPU's compute."),
}
_PLUGINS = {
    "collectResources": Key(_SWITCH, "Publish container metrics. On by default."),
    "collectResourcesDetailed": Key(
        _SWITCH, "Publish 22 of them instead of 5. Off by default.", ("detailed",)
    ),
    "profileMemory": Key(_SWITCH, "Sample which lines hold memory. On by default.", ("heap",)),
    "profileStacks": Key(_SWITCH, "Sample where the time goes. On by default.", ("stacks",)),
}
_TOLERATION = {
    "key": Key(_TEXT, "The taint's key."),
    "operator": Key(_choice("Equal", "Exists"), "Whether the value must match."),
    "value": Key(_TEXT, "The taint's value."),
    "effect": Key(_choice("NoSchedule", "PreferNoSchedule", "NoExecute"), "The taint's effect."),
    "tolerationSeconds": Key(_WHOLE, "How long to stay on a node after a NoExecute taint appears."),
}
_KUBERNETES = {
    "serviceAccount": Key(_TEXT, "The pods' service account.", ("serviceaccountname",)),
    "runtimeClass": Key(_TEXT, "The pods' runtime class, such as nvidia.", ("runtimeclassname",)),
    "priorityClassName": Key(_TEXT, "The pods' priority class.", ("priorityclass", "priority")),
    "labels": Key(MapOf(_TEXT), "Labels for the Job and its pods, such as Kueue's queue name."),
    "annotations": Key(MapOf(_TEXT), "Annotations for the Job and its pods."),
    "runAsUser": Key(_WHOLE, "The uid that the job runs as."),
    "fsGroup": Key(_WHOLE, "The group that owns the pods' volumes."),
    "nodeSelector": Key(MapOf(_TEXT), "Labels that a node must have."),
    "tolerations": Key(ListOf(KeyGroup(_toleration, _TOLERATION)), "Tolerations, as Kubernetes spells them."),
    "volumes": Key(ListOf(_TEXT), "Volume claims to mount, as CLAIM:/PATH_INSIDE[:ro]."),
    "secrets": Key(ListOf(_TEXT), "Secrets, as NAME for variables or NAME:/PATH_INSIDE for files."),
    "imagePullSecrets": Key(ListOf(_TEXT), "Secrets that let the image be pulled."),
    "recordClaim": Key(_TEXT, "A volume claim that keeps the whole record."),
    "teardownSeconds": Key(_WHOLE, "How long the other nodes may go on once one has failed."),
}
_JOB = {
    "name": Key(_TEXT, "The run's name."),
    "command": Key(
        Command(_TEXT), "A list of words, or one string that sh runs.", ("cmd", "run", "args", "script")
    ),
    "target": Key(ListOf(_TARGET), "Where to run. Of several, the first with room is taken.", ("host",)),
    "image": Key(_TEXT, "The container image to run in.", ("container", "docker")),
    "nodes": Key(_WHOLE, "How many Kubernetes nodes to run on.", ("numnodes", "replicas")),
    "env": Key(
        MapOf(_TEXT, lambda key, value: _job(env={key: value})),
        "Variables for the job, which get their values as typed.",
        ("environment", "variables"),
    ),
    "workdir": Key(
        _TEXT,
        "The working folder, relative to this file. By default, the current folder.",
        ("workingdir", "workingdirectory", "cwd"),
    ),
    "setup": Key(_SCRIPT, "Shell commands that run first, in the job's own shell.", ("beforescript",)),
    "mounts": Key(
        ListOf(_checked(lambda text: _job(mounts=text))),
        "Folders for the container, as FOLDER:/PATH_INSIDE[:ro].",
        ("volumes",),
    ),
    "outputs": Key(
        ListOf(_checked(lambda text: _job(outputs=text))),
        "Paths in the working folder that come back from another machine.",
        ("artifacts",),
    ),
    "resources": Key(KeyGroup(Resources, _RESOURCES), "What each node of the job gets.", ("limits",)),
    "mps": Key(_SWITCH, "Have NVIDIA MPS enforce the GPU share. Off by default."),
    "plugins": Key(KeyGroup(Plugins, _PLUGINS), "What is measured and published."),
    "record": Key(_SWITCH, "If false, every plugin is off, and only output, status and GPU shares are kept."),
    "onFinding": Key(
        _SCRIPT, "A shell command that gets the verdict's JSON for each new finding.", ("notify",)
    ),
    "stallTimeout": Key(
        Scalar("a duration, such as 10m", ("string",)),
        "End the job once it has made no progress for this long.",
        ("hangtimeout",),
    ),
    "retries": Key(
        _WHOLE, "How often to run it again, where its verdict shows that this can help.", ("maxretries",)
    ),
    "tags": Key(
        ListOf(_checked(lambda text: _job(tags=text))), "Words by which `tacho ls --tag` finds the run."
    ),
    "kubernetes": Key(KeyGroup(Kubernetes, _KUBERNETES), "What only a Kubernetes target uses.", ("k8s",)),
}
JOB = KeyGroup(_job, _JOB, ignored_prefix="x-")


def schema() -> Schema:
    return {"$schema": "http://json-schema.org/draft-07/schema#", "title": "Tachograph job", **JOB.schema()}


if __name__ == "__main__":
    print(json.dumps(schema(), indent=2))
