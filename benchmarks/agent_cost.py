"""What the node agent costs a real API server. Run it as root: `python -m benchmarks.agent_cost`.

A simulated node is the agent's own publisher in a thread, with its own connections and token, under
deploy/'s RBAC. All of them read one fake driver of 8 busy GPUs. It exits with 1 if a target is missed.
"""

import ctypes
import logging
import os
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from benchmarks.recorder_cost import cpu_seconds, memory
from tachograph.agent import cdi
from tachograph.agent.lifetime import Lifetime
from tachograph.agent.monitor import GpuMonitor
from tachograph.agent.publisher import Publisher
from tachograph.cluster.api import Api
from tachograph.common.units import MIB
from tests.rigs import agent, control_plane, nvidia_cdi, nvml

GPUS = 8
SIZES = (25, 50, 100)
IDLE_SECONDS = 330  # long enough for every watch to be renewed
MAX_GROWTH = 1.25  # of the cost of one node, from the smallest cluster to the largest
READS = ("get", "list", "watch")


def busy_monitor(folder):
    driver = nvml.Driver(nvml.build(folder), folder / "state")
    driver.set(count=GPUS, used_mib=(1000, 60000), utilization=(0, 100))
    os.environ.update(driver.env)
    ctypes.CDLL(str(folder / "libnvidia-ml.so.1"))
    nvidia_cdi.write(folder / "nvidia.yaml", GPUS)
    monitor = GpuMonitor(cdi.CdiSpecs([folder]), 2, Lifetime())
    monitor.start()
    return monitor


class Meter:
    """Requests from the audit log, and the CPU time of the API server and etcd."""

    def __init__(self, cluster):
        self._cluster = cluster
        self._servers = [cluster.pid("kube-apiserver"), cluster.pid("etcd")]
        self._skipped = len(cluster.requests())
        self._cpu = cpu_seconds(self._servers)

    def read(self):
        # A watch is logged twice, at its start and at its end.
        requests = self._cluster.requests()[self._skipped :]
        verbs = [
            one["verb"] for one in requests if one["verb"] != "watch" or one["stage"] == "ResponseStarted"
        ]
        writes = sum(verb not in READS for verb in verbs)
        return writes, len(verbs) - writes, cpu_seconds(self._servers) - self._cpu


@contextmanager
def published(nodes, monitor):
    """A cluster in which all nodes have started at once, and what each cost."""
    with control_plane.running(only_api=True) as cluster, cluster.entered(), ExitStack() as cleanup:
        agent.install(cluster)
        names = [cleanup.enter_context(cluster.node()) for _ in range(nodes)]
        apis = [Api.from_kubeconfig(str(cluster.kubeconfig_of(*agent.ACCOUNT, node=name))) for name in names]
        lifetime = Lifetime()
        cleanup.callback(lifetime.end)
        meter = Meter(cluster)
        for name, api in zip(names, apis):
            lifetime.spawn(partial(Publisher(api, name, lifetime).run, monitor.offered))
        before = None
        while before != (before := meter.read()[:2]) or before[0] < nodes * GPUS:
            lifetime.pause(2)
        yield cluster, [total / nodes for total in meter.read()]
        lifetime.pause(0)  # raises if a publisher has failed


def idle(cluster, nodes, library):
    """With one more node, whose agent is the whole command."""
    with agent.node(cluster, library, GPUS) as node:
        process = node.start("--interval", "2s", offering=GPUS)
        node.driver.set(used_mib=(1000, 60000))
        time.sleep(5)
        meter, cpu = Meter(cluster), cpu_seconds([process.pid])
        time.sleep(IDLE_SECONDS)
        writes, reads, _ = meter.read()
        share = (cpu_seconds([process.pid]) - cpu) / IDLE_SECONDS
        print(
            f"Idle for {IDLE_SECONDS} s: {writes} writes in all, and {reads / (nodes + 1):.1f} reads a node"
        )
        print(
            f"One agent: {share:.2%} of a core, and {memory([process.pid], b'Rss:') / MIB:.0f} MiB resident"
        )
    return writes


def main():
    logging.disable(logging.WARNING)  # every node complains when its cluster is taken down
    costs = []
    with tempfile.TemporaryDirectory() as folder:
        monitor = busy_monitor(Path(folder))
        print("Publishing, for each node:\nnodes  writes  reads  server CPU")
        for nodes in SIZES:
            with published(nodes, monitor) as (cluster, cost):
                costs.append(cost)
                print(f"{nodes:5}  {cost[0]:6.1f}  {cost[1]:5.1f}  {cost[2] * 1000:7.0f} ms", flush=True)
                if nodes == SIZES[-1]:
                    idle_writes = idle(cluster, nodes, Path(folder))
    growth = max(large / small for small, large in zip(costs[0], costs[-1]))
    print(f"A node costs at most {growth:.2f} times as much among {SIZES[-1]} as among {SIZES[0]}")
    sys.exit(idle_writes > 0 or growth > MAX_GROWTH)


if __name__ == "__main__":
    main()
