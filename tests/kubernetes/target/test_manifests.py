"""What `--dry-run` prints, as the real API server takes it, and what is refused without contact."""

import json

import pytest
import yaml

from tachograph import Job, Kubernetes, Resources
from tachograph.cli import launch
from tachograph.common.errors import TachoError
from tachograph.job.spec import DETAILED_VARIABLE, Plugins
from tachograph.targets.base import Options


@pytest.fixture
def described(tmp_path):
    (tmp_path / "train.py").write_text("print(1)")

    def describe(command=("python", "train.py"), options=None, **keys):
        keys = {"target": "k8s:///research", "image": "trainer:1", "workdir": tmp_path} | keys
        return launch.describe(Job(command, **keys), options or Options())

    return describe


def pod_of(text):
    return list(yaml.load_all(text, yaml.CSafeLoader))[-1]["spec"]["template"]["spec"]


def test_kubectl_applies_a_full_job_whose_pods_are_restricted(cluster, described):
    asked = Kubernetes(
        service_account="default",
        run_as_user=1000,
        node_selector={"pool": "y"},
        tolerations=[{"key": "gpu", "operator": "Exists"}],
        volumes=["data:/data:ro", "data:/again", "records:/results"],
        secrets=["tokens", "keys:/keys"],
        image_pull_secrets=["registry"],
        record_claim="records",
        priority_class_name="low",
        labels={"kueue.x-k8s.io/queue-name": "lab"},
        annotations={"note": "y"},
    )
    resources = Resources(memory="32Gi", cpus=1.5, shm="4Gi", gpus=2, gpu_memory="20Gi", gpu_compute=25)
    words = ["train", "y", "1e3", "no", "$(HOME)", "0x10", "a: b\n"]
    with cluster.namespace("restricted") as namespace:
        text = described(
            words, target=f"k8s:///{namespace}", nodes=3, resources=resources, kubernetes=asked, name="Ünï_1"
        )
        cluster.kubectl("apply", "--warnings-as-errors", "--validate=strict", "-f", "-", input=text)
        made = json.loads(
            cluster.kubectl("get", "jobs,services,resourceclaimtemplates", "-n", namespace, "-o", "json")
        )
    job, service, template = made["items"]
    name, pod = job["metadata"]["name"], job["spec"]["template"]["spec"]
    (main,) = pod["containers"]
    env = {variable["name"]: variable.get("value") for variable in main["env"]}

    assert pod["priorityClassName"] == "low"
    for metadata in (job["metadata"], job["spec"]["template"]["metadata"]):
        assert (metadata["labels"]["kueue.x-k8s.io/queue-name"], metadata["annotations"]["note"]) == (
            "lab",
            "y",
        )
    assert main["args"] == ["train", "y", "1e3", "no", "$$(HOME)", "0x10", "a: b\n"]
    assert (job["spec"]["completionMode"], job["spec"]["completions"]) == ("Indexed", 3)
    assert (service["spec"]["clusterIP"], service["metadata"]["name"], pod["subdomain"]) == (
        "None",
        name,
        name,
    )
    assert (env["PET_NNODES"], env["PET_MASTER_ADDR"]) == ("3", f"{name}-0.{name}")
    assert main["resources"]["limits"] == {"memory": "32Gi", "cpu": "1500m"}
    requests = template["spec"]["spec"]["devices"]["requests"]
    assert [it["exactly"]["capacity"]["requests"] for it in requests] == [
        {"memory": "20Gi", "compute": "25"}
    ] * 2
    volumes = {volume.pop("name"): volume for volume in pod["volumes"]}
    mounted = {mount["mountPath"]: volumes[mount["name"]] for mount in main["volumeMounts"]}
    assert mounted["/dev/shm"] == {"emptyDir": {"medium": "Memory", "sizeLimit": "4Gi"}}
    assert mounted["/results"] == {"persistentVolumeClaim": {"claimName": "records"}}
    assert sum("persistentVolumeClaim" in volume for volume in volumes.values()) == 2
    assert (mounted["/keys"]["secret"]["secretName"], main["envFrom"]) == (
        "keys",
        [{"secretRef": {"name": "tokens"}}],
    )
    assert (pod["nodeSelector"], pod["imagePullSecrets"]) == ({"pool": "y"}, [{"name": "registry"}])


def test_a_plain_job_keeps_the_image_s_user_and_takes_whole_gpus_without_the_agent(described):
    pod = pod_of(described(resources=Resources(gpus=2), mounts=["/data:/data:ro"]))
    assert pod["containers"][0]["resources"]["limits"] == {"nvidia.com/gpu": "2"}
    assert not {"securityContext", "resourceClaims"} & {*pod, *pod["containers"][0]}
    assert pod["volumes"][-1]["hostPath"] == {"path": "/data"}


@pytest.mark.parametrize("record", [True, False])
def test_the_detailed_switch_is_there_exactly_when_it_is_on(described, record):
    plugins = Plugins(collect_resources_detailed=True)
    (main,) = pod_of(described(plugins=plugins, record=record, env={DETAILED_VARIABLE: "true"}))["containers"]
    assert [it["value"] for it in main["env"] if it["name"] == DETAILED_VARIABLE] == (
        ["true"] if record else []
    )


@pytest.mark.parametrize("asked", [{}, {"gpus": 1}, {"gpu_memory": "1Gi"}, {"gpu_compute": 100}])
def test_nvidia_s_runtime_shows_no_gpu_to_a_job_that_asked_for_none(described, asked):
    pod = pod_of(described(resources=Resources(**asked), kubernetes=Kubernetes(runtime_class="nvidia")))
    is_hidden = {"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"} in pod["containers"][0].get("env", ())
    assert (pod["runtimeClassName"], is_hidden) == ("nvidia", not asked)


@pytest.mark.parametrize(
    ("keys", "remedy"),
    [
        ({"image": None}, "--image"),
        ({"target": "k8s://research"}, "k8s:///NAMESPACE"),
        ({"target": "k8s:///Not_one"}, "k8s://CONTEXT/NAMESPACE"),
        ({"mps": True, "resources": Resources(gpu_memory="1Gi")}, "agent"),
        ({"resources": Resources(gpu_compute=25)}, "add --gpu-memory"),
        ({"options": Options(on_exit="mail", detach=True)}, "leave --detach out"),
        ({"outputs": ["model"], "options": Options(detach=True)}, "recordClaim"),
        ({"mounts": ["data:/data"]}, "kubernetes.volumes"),
        ({"mounts": ["/data:/tacho/data"]}, "elsewhere"),
        ({"command": ["echo", "\udcff"]}, "UTF-8"),
        ({"env": {"LARGE": "x" * 2**20}}, "put them in files"),
    ],
)
def test_what_cannot_work_is_refused_with_the_remedy(described, keys, remedy):
    with pytest.raises(TachoError, match=remedy):
        described(**keys)


def test_a_folder_past_the_limit_is_refused(described, tmp_path):
    with (tmp_path / "weights").open("wb") as file:
        file.truncate(11 << 20)
    with pytest.raises(TachoError, match=r"more than 10 MiB.*weights"):
        described()
