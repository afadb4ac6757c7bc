"""A real Slurm, with limits on cgroup v1, and with or without accounting.

It runs in namespaces of its own, with only loopback. To Slurm, the root of the cgroups is a cgroup beneath
this process's. Each node has its own host name and its own mounts, and all share the other files.
"""

import os
import shlex
import subprocess
from pathlib import Path

from tests.helpers import needs
from tests.helpers.command import until
from tests.rigs import confinement

NODES = ("one", "two")
_CONTROLLERS = ("memory", "freezer")

_SLURM_CONF = """
ClusterName=lab
SlurmctldHost=login(127.0.0.1)
SlurmUser=root
MailProg=/bin/true
MpiDefault=none
StateSaveLocation=/run/slurm/state
SlurmdSpoolDir=/run/slurm/%n
SlurmdPidFile=/run/slurm/%n.pid
SlurmdParameters=config_overrides
ProctrackType=proctrack/cgroup
TaskPlugin=task/cgroup
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=500
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1,bf_interval=1
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
KillWait=30
MessageTimeout=60
ReturnToService=2
NodeName=DEFAULT CPUs=64 RealMemory=64000
NodeName=one NodeAddr=127.0.0.1 Port=6821
NodeName=two NodeAddr=127.0.0.1 Port=6822
PartitionName=main Nodes=ALL Default=YES PriorityTier=2 PreemptMode=OFF
PartitionName=spot Nodes=ALL PriorityTier=1 PreemptMode=CANCEL
PartitionName=spot-requeue Nodes=ALL PriorityTier=1 PreemptMode=REQUEUE
PartitionName=spot-grace Nodes=ALL PriorityTier=1 PreemptMode=CANCEL GraceTime=60
"""
_ACCOUNTING = "AccountingStorageType=accounting_storage/slurmdbd\nAccountingStorageHost=127.0.0.1\n"
_FILES = {
    "hosts": f"127.0.0.1 localhost login {' '.join(NODES)}\n",
    "slurm/cgroup.conf": "CgroupPlugin=cgroup/v1\nConstrainRAMSpace=yes\nConstrainSwapSpace=yes\n",
    "slurm/slurmdbd.conf": (
        "DbdHost=localhost\nSlurmUser=root\nStorageType=accounting_storage/mysql\nStorageHost=127.0.0.1\n"
    ),
    "slurm/database.sql": "CREATE DATABASE slurm_acct_db;\n",
    "munge/munge.key": os.urandom(64).hex(),
}
_BOOT = """
hostname login
ip link set lo up
ip address add 127.0.0.2/8 dev lo  # Slurm resolves no name while 127.0.0.1 is the only address
mount -t tmpfs run /run
for folder in /sys/fs/cgroup/*; do umount "$folder" 2>/dev/null || true; done
for name in $CONTROLLERS; do mount -t cgroup -o "$name" cgroup "/sys/fs/cgroup/$name"; done
mount -t overlay -o "lowerdir=$PROGRAMS/usr:/usr" usr /usr
mount -t overlay -o "lowerdir=$PWD/etc:/etc" etc /etc
mkdir -p /run/munge /run/slurm/state /run/database
await() { until eval "$1"; do sleep 0.1; done; }
await_port() { await "ss -Hltn 'sport = $1' | grep -q ."; }
munged --foreground --force --seed-file /run/munge/seed >munged.log 2>&1 &
await 'test -S /run/munge/munge.socket.2'
if grep -q slurmdbd /etc/slurm/slurm.conf; then
    mariadbd --no-defaults --user root --datadir /run/database --socket /run/database/socket \\
        --skip-grant-tables --init-file /etc/slurm/database.sql \\
        --innodb-log-file-size 8M --innodb-use-native-aio=0 >mariadbd.log 2>&1 &
    await_port 3306
    slurmdbd -D >slurmdbd.log 2>&1 &
    await_port 6819
fi
slurmctld -D >slurmctld.log 2>&1 &
await_port 6817
for node in $NODES; do
    unshare --uts --mount sh -c "hostname $node; exec slurmd -D -N $node" >"slurmd-$node.log" 2>&1 &
done
touch booted
wait
"""


class Slurm:
    """`login` is the command prefix that enters the cluster's login node."""

    def __init__(self, folder, cleanup, has_accounting=True):
        programs = needs.rig("slurm").resolve()
        for name, text in (_FILES | {"slurm/slurm.conf": _SLURM_CONF + _ACCOUNTING * has_accounting}).items():
            path = folder / "etc" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
            path.chmod(0o644 if name == "hosts" else 0o600)
        env = {"PATH": "/usr/sbin:/usr/bin", "PROGRAMS": str(programs)}
        env |= {"NODES": " ".join(NODES), "CONTROLLERS": " ".join(_CONTROLLERS)}
        namespaces = ["--mount", "--net", "--uts", "--pid", "--cgroup"]
        unshare = ["unshare", *namespaces, "--kill-child", "--mount-proc"]
        in_cgroups = _in_new_cgroups(cleanup)
        command = [*in_cgroups, *unshare, "sh", "-ec", _BOOT]
        boot = cleanup.enter_context(subprocess.Popen(command, cwd=folder, env=env, stdin=subprocess.DEVNULL))
        cleanup.callback(boot.kill)
        until(lambda: boot.poll() is not None or (folder / "booted").exists(), 200)
        assert boot.poll() is None, "Slurm did not start"
        first = Path(f"/proc/{boot.pid}/task/{boot.pid}/children").read_text().split()[0]
        # Entering a mount namespace resets the working folder.
        enter = f'exec nsenter --target {first} {" ".join(namespaces)} env -C "$PWD" "$@"'
        self.login = [*in_cgroups, "sh", "-c", enter, "login"]
        self("sh", "-c", 'until [ "$(sinfo --noheader -p main --format %t)" = idle ]; do sleep 0.2; done')

    def __call__(self, *command, **options):
        """The output of a command on the login node, which must succeed."""
        done = subprocess.run(
            [*self.login, *map(str, command)], capture_output=True, text=True, timeout=200, **options
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def await_end(self, job):
        """Waits until the job has no process left, though it may be queued again."""
        listed = f"squeue --noheader --states running,completing --jobs {job}"
        self("sh", "-c", f'while [ "$({listed})" ]; do sleep 1; done')

    def hide(self, folder, node):
        """Covers a folder on one node alone, as if that node did not share it."""
        slurmd = self("cat", f"/run/slurm/{node}.pid")
        self("nsenter", "--target", slurmd, "--mount", "mount", "-t", "tmpfs", "hidden", folder)


def _in_new_cgroups(cleanup):
    """A command prefix that enters a new cgroup of each controller that Slurm uses."""
    confinement.need_v1()
    own = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    steps, name = [], f"slurm-{os.urandom(4).hex()}"
    for controller in _CONTROLLERS:
        folder = Path(f"/sys/fs/cgroup/{controller}{own[controller]}", name)
        folder.mkdir()
        cleanup.callback(until, lambda folder=folder: confinement.emptied(folder))
        steps.append(f"echo $$ > {shlex.quote(str(folder))}/cgroup.procs")
    return ["sh", "-ec", "; ".join([*steps, 'exec "$@"']), "confine"]
