"""Job files that both the loader and the schema must accept."""

import json
import re
from pathlib import Path

from tachograph import Job, Kubernetes, Plugins, Resources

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
onFinding: ./page-me.sh
stallTimeout: 10m
retries: 2
tags: [sweep, lr=1e-4]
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
  priorityClassName: low
  labels: {kueue.x-k8s.io/queue-name: lab}
  annotations: {note: two words}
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
    on_finding="./page-me.sh",
    stall_timeout=600,
    retries=2,
    tags=["sweep", "lr=1e-4"],
    kubernetes=Kubernetes(
        service_account="trainer",
        run_as_user=1000,
        node_selector={"spot": "true"},
        tolerations=({"key": "gpu", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 30},),
        volumes=("datasets:/datasets:ro",),
        secrets=("tokens",),
        image_pull_secrets=("registry",),
        record_claim="records",
        priority_class_name="low",
        labels={"kueue.x-k8s.io/queue-name": "lab"},
        annotations={"note": "two words"},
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

AS_TYPED_FILE = f"command: [echo, {', '.join(AS_TYPED)}]\nenv:\n" + "".join(
    f"  V{number}: {word}\n" for number, word in enumerate(AS_TYPED)
)
MANUAL_EXAMPLES = re.findall(r"```yaml\n(.*?)```", (DOCS / "job-file.md").read_text(), re.DOTALL)
