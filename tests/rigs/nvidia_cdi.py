"""A CDI specification laid out as `nvidia-ctk cdi generate` lays it out, for the fake driver."""

import yaml

from tests.rigs import nvml

LIBRARY = "/usr/lib/x86_64-linux-gnu/libnvidia-ml.so.1"
_STATE = "/run/nvml-state"


def write(path, count, library="/nowhere", state="/nowhere"):
    def device(name, indices):
        nodes = [{"path": f"/dev/nvidia{index}"} for index in indices]
        return {"name": name, "containerEdits": {"deviceNodes": nodes}}

    def mount(source, target):
        return {"hostPath": source, "containerPath": target, "options": ["ro", "nosuid", "nodev", "bind"]}

    spec = {
        "cdiVersion": "0.5.0",
        "kind": "nvidia.com/gpu",
        "devices": [
            *(device(name, [index]) for index in range(count) for name in (str(index), nvml.uuid(index))),
            device("all", range(count)),
        ],
        "containerEdits": {
            "deviceNodes": [{"path": "/dev/nvidiactl"}],
            "env": ["NVIDIA_VISIBLE_DEVICES=void", f"FAKE_NVML={_STATE}"],
            "mounts": [mount(library, LIBRARY), mount(state, _STATE)],
        },
    }
    path.write_text(yaml.safe_dump(spec, explicit_start=True))
