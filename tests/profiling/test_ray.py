"""A real local Ray cluster, in a network namespace that has only loopback."""

import importlib.util
import tempfile

import pytest

from tests.helpers import needs
from tests.helpers.command import is_alive
from tests.helpers.profile_jobs import answer, finish, mebibytes, need_py_spy, path_with_gdb, start

ONLY_LOOPBACK = ["unshare", "--net", "sh", "-ec", 'ip link set lo up; exec "$@"', "isolated"]
CLUSTER = """
    import os, select, sys, time
    import ray

    @ray.remote(num_cpus=0)
    class ExperienceReplayBuffer:
        episodes = []
        def pid(self): return os.getpid()
        def add(self, size): self.episodes.append(b"e" * size)

    @ray.remote(num_cpus=0)
    class ExperienceLearner:
        def load(self, size): self.weights = b"w" * size

    ray.init(
        address="local", num_cpus=1, include_dashboard=False, object_store_memory=80 << 20,
        _node_ip_address="127.0.0.1", _temp_dir=os.environ["CLUSTER_FOLDER"], log_to_driver=False,
    )
    buffer, learner = ExperienceReplayBuffer.remote(), ExperienceLearner.remote()
    ray.get(learner.load.remote(100 << 20))
    print(ray.get(buffer.pid.remote()), file=open("actor.pid", "w"), flush=True)
    print("ready", flush=True)
    while not select.select([sys.stdin], [], [], 0.05)[0]:
        ray.get(buffer.add.remote(512 << 10))
    ray.shutdown()
"""


def test_a_leaking_actor_is_found_by_its_name_and_profiled_while_it_runs(tacho):
    need_py_spy()
    tacho.env["PATH"] = path_with_gdb()
    if not importlib.util.find_spec("ray"):
        needs.missing("Ray: pip install ray")
    # Not pytest's folder, whose path is too long for Ray's sockets.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        tacho.env |= {"RAY_USAGE_STATS_ENABLED": "0", "CLUSTER_FOLDER": folder}
        tacho.env["RAY_memory_monitor_refresh_ms"] = "0"  # or it kills actors when other work fills the host
        job = start(tacho, CLUSTER, within=ONLY_LOOPBACK)
        pid = int((tacho.folder / "actor.pid").read_text())
        actor = ("--name", "ReplayBuffer")

        sampled = answer(tacho, "profile", *actor, "--leaks", "--duration", "2s")
        assert is_alive(pid), job.communicate("\n")[1]
        inside = ["nsenter", "--net", "--target", str(pid)]
        traced = answer(tacho, "profile", *actor, "--exact", "--leaks", "--duration", "1s", within=inside)
        for profile in (sampled, traced):
            assert [process["pid"] for process in profile["processes"]] == [pid]
            assert profile["lines"][0]["source"] == 'def add(self, size): self.episodes.append(b"e" * size)'
        learner = answer(tacho, "profile", "--name", "ray::ExperienceLearner")
        assert mebibytes(learner, "load") == pytest.approx(100, rel=0.2)
        assert [dump["pid"] for dump in answer(tacho, "stacks", *actor)] == [pid]

        assert finish(job) == 0
        recorded = answer(tacho, "profile", *actor)
        assert recorded["lines"][0]["function"] == "add"
