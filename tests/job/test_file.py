"""A job file means what it looks like, and the schema agrees with the loader."""

import json
import re
from dataclasses import fields
from pathlib import Path

import jsonschema
import pytest
import yaml
from ruamel.yaml import YAML

from tachograph import Job, Kubernetes, Plugins, Resources
from tachograph.job import file_keys

DOCS = Path(__file__).parents[2] / "docs"
SCHEMA = json.loads((DOCS / "job.schema.json").read_text())

EVERY_KEY = """\
name: finetune
command: [torchrun, --nproc-per-node, 2, train.py]
target: [ssh://box, k8s:///research]
image: example/trainer:1
nodes: 2
env:
  NOTE: café
workdir: /srv/project
setup: |
  . .venv/bin/activate
  echo ready
mounts: [/data/images:/data:ro]
outputs: [checkpoints]
resources: {memory: 32Gi, cpus: 8, shm: 4g, gpus: 1, gpuMemory: 20 GiB, gpuCompute: 25}
mps: true
plugins: {collectResources: false, collectResourcesDetailed: true, profileMemory: false}
record: false
kubernetes:
  serviceAccount: trainer
  runAsUser: 1000
  nodeSelector: {spot: true}
  tolerations:
    - {key: gpu, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
  volumes: [datasets:/datasets:ro]
  secrets: [tokens]
  imagePullSecrets: [registry]
  recordClaim: records
  runtimeClass: nvidia
"""
THE_SAME_JOB = Job(
    ["torchrun", "--nproc-per-node", 2, "train.py"],
    name="finetune",
    target=["ssh://box", "k8s:///research"],
    image="example/trainer:1",
    nodes=2,
    env={"NOTE": "café"},
    workdir="/srv/project",
    setup=". .venv/bin/activate\necho ready\n",
    mounts=["/data/images:/data:ro"],
    outputs=["checkpoints"],
    resources=Resources(memory="32Gi", cpus=8, shm="4Gi", gpus=1, gpu_memory="20Gi", gpu_compute=25),
    mps=True,
    plugins=Plugins(collect_resources=False, collect_resources_detailed=True, profile_memory=False),
    record=False,
    kubernetes=Kubernetes(
        service_account="trainer",
        run_as_user=1000,
        node_selector={"spot": "true"},
        tolerations=({"key": "gpu", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 30},),
        volumes=("datasets:/datasets:ro",),
        secrets=("tokens",),
        image_pull_secrets=("registry",),
        record_claim="records",
        runtime_class="nvidia",
    ),
)
AS_TYPED = ["3.10", "1e-4", "007", "0x1F", "1_000", "True", "no", "null", "~", "12:30", "+1", ".5"]

MEANINGS = {
    "record: no": {"record": False},
    "record: 'False'": {"record": False},
    "mps: True": {"mps": True},
    "mps: YES": {"mps": True},
    "mps: on": {"mps": True},
    "nodes: 010": {"nodes": 10},
    "nodes: '2'": {"nodes": 2},
    "name: 1.10": {"name": "1.10"},
    "name: !!str null": {"name": "null"},
    "image:\nenv:\n  # A: 1\nresources: ~\nrecord: null": {},
    "target: ssh://box\noutputs: out": {"target": ["ssh://box"], "outputs": ["out"]},
    "outputs: 'a, b'\nenv: {DEVICES: '0,1'}": {"outputs": ["a, b"], "env": {"DEVICES": "0,1"}},
    "setup: >\n  cd a\\ b &&\n  make": {"setup": "cd a\\ b && make"},
    "setup: >\n  make \\\n    all": {"setup": "make \\\n  all"},
    "env: {EMPTY: , 'on': off}": {"env": {"EMPTY": "", "on": "off"}},
    'env: {A: "\\ud83d\\ude00", B: "“quoted”"}': {"env": {"A": "😀", "B": "“quoted”"}},
    "resources: {cpus: .5, gpuCompute: 25%, gpuMemory: Auto}": {
        "resources": Resources(cpus=0.5, gpu_compute=25, gpu_memory="auto")
    },
    "x-a: &a {A: 1, B: 1}\nx-b: &b {B: 2, C: 2}\nenv: {C: 3, <<: [*a, *b]}": {
        "env": {"A": 1, "B": 1, "C": 3}
    },
    "x-base: &base {nodes: 4, name: base}\n<<: *base\nname: own": {"nodes": 4, "name": "own"},
}


def assert_schema_accepts(text):
    """As editors with either version of YAML see it."""
    for parsed in (YAML(typ="safe", pure=True).load(text), yaml.safe_load(text)):
        jsonschema.Draft7Validator(SCHEMA).validate(parsed)


@pytest.mark.parametrize(
    "saved",
    [
        EVERY_KEY,
        EVERY_KEY.rstrip(),
        EVERY_KEY.encode("utf-8-sig"),
        EVERY_KEY.encode("utf-16"),
        EVERY_KEY.encode("utf-16-be"),
        EVERY_KEY.replace("\n", "\r\n"),
        f"%YAML 1.1\n---\n{EVERY_KEY}---\n",
        EVERY_KEY.replace("name: finetune\n", "name:\tfinetune\t# a note\n\t\n").replace("café", "café\t"),
        json.dumps(yaml.safe_load(EVERY_KEY), indent="\t"),
    ],
    ids=["plain", "unended", "bom", "utf-16", "utf-16-be", "crlf", "markers", "tabs", "json"],
)
def test_a_file_gives_the_same_job_as_python_however_it_was_saved(read, saved):
    assert read(saved) == THE_SAME_JOB


def test_words_and_variables_reach_the_job_as_typed(read):
    variables = "".join(f"  V{number}: {word}\n" for number, word in enumerate(AS_TYPED))
    text = f"command: [echo, {', '.join(AS_TYPED)}]\nenv:\n{variables}"
    job = read(text)
    assert (list(job.command[1:]), list(job.env.values())) == (AS_TYPED, AS_TYPED)
    assert_schema_accepts(text)


@pytest.mark.parametrize("text", MEANINGS)
def test_a_value_means_what_it_looks_like(read, text):
    assert read(f"command: true\n{text}") == Job("true", **MEANINGS[text])
    assert_schema_accepts(text)


def test_a_command_given_apart_replaces_the_files(read):
    assert read("command: a | b").command == ("sh", "-c", "a | b")
    assert read("command: [train, a=1,b=2,--lr,3]").command == ("train", "a=1", "b=2", "--lr", "3")
    assert read("command: [seq,1,3]").command == ("seq", "1", "3")
    assert read("command: a | b", ["c"]).command == read("name: x", ["c"]).command == ("c",)


def test_paths_are_relative_to_the_file(read, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/ada")
    job = read("command: x\nworkdir: src\nmounts: [../data:/data:ro, src/in:/in, ~/cache:/cache, /abs:/abs]")
    assert job.workdir == f"{tmp_path}/src"
    assert job.mounts == (f"{tmp_path.parent}/data:/data:ro", "./in:/in", "~/cache:/cache", "/abs:/abs")
    assert read("command: x\nworkdir: ~/src").workdir == "/home/ada/src"
    assert read("command: x").workdir is None


@pytest.mark.parametrize("path", ["-", "/dev/stdin"])
def test_a_piped_file_is_relative_to_the_current_folder_and_flags_override_it(tacho, path):
    (tacho.folder / "src").mkdir()
    text = "command: echo $A $B $PWD\nworkdir: src\nenv: {A: 3.10, B: file}"
    done = tacho("run", "-f", path, "--env", "B=flag", input=text)
    assert (done.returncode, done.stdout) == (0, f"3.10 flag {tacho.folder}/src\n"), done.stderr


def test_the_published_schema_is_the_loaders():
    remedy = "run `python -m tachograph.job.file_keys > docs/job.schema.json`"
    assert file_keys.schema() == SCHEMA, remedy
    jsonschema.Draft7Validator.check_schema(SCHEMA)
    assert_schema_accepts(EVERY_KEY)


@pytest.mark.parametrize("text", ["comand: x", "resources: {memory: 32}", "record: maybe", "env: [A=1]"])
def test_the_schema_refuses_mistakes(text):
    with pytest.raises(jsonschema.ValidationError):
        assert_schema_accepts(text)


@pytest.mark.parametrize("part", [Job, Resources, Plugins, Kubernetes])
def test_every_field_has_a_key(part):
    section = SCHEMA if part is Job else SCHEMA["properties"][part.__name__.lower()]
    keys = {key.lower() for key in section["properties"]}
    assert keys == {field.name.replace("_", "") for field in fields(part)}


def test_the_manuals_examples_are_job_files(read):
    examples = re.findall(r"```yaml\n(.*?)```", (DOCS / "job-file.md").read_text(), re.DOTALL)
    assert examples
    for example in examples:
        assert read(example).command
        assert_schema_accepts(example)
