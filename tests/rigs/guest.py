"""A virtual machine with pure cgroup v2 and no network, for kills that must not happen on the host.

Its root is the host's, read-only under a scratch layer. One folder is shared, at /mnt.
"""

import shutil
import subprocess
from pathlib import Path

from tests.helpers import needs

KERNEL = needs.RIGS / "kernel"
MEMORY_MIB = 640

_INIT = """#!/bin/busybox sh
/bin/busybox --install -s /bin
for module in /modules/*; do insmod $module; done
nine=trans=virtio,version=9p2000.L,msize=512000
mkdir /host /scratch /guest
mount -t 9p -o $nine,ro,cache=loose host /host
mount -t tmpfs scratch /scratch
mkdir /scratch/changes /scratch/work
mount -t overlay -o lowerdir=/host,upperdir=/scratch/changes,workdir=/scratch/work root /guest
cd /guest
mount -t proc proc proc
mount -t sysfs sys sys
mount -t cgroup2 cgroup sys/fs/cgroup
mount -t devtmpfs dev dev
mkdir dev/shm
mount -t tmpfs shm dev/shm
mount -t tmpfs run run
mount -t 9p -o $nine shared mnt
export PATH=/usr/sbin:/usr/bin:/sbin:/bin HOME=/root LANG=C.UTF-8
exec switch_root /guest /bin/busybox sh -c 'bash /mnt/script >/mnt/transcript 2>&1; /bin/busybox poweroff -f'
"""


def run(script, shared, seconds):
    """Runs a bash script as the guest's root, and returns what it printed."""
    subprocess.run(command(script, shared), stdin=subprocess.DEVNULL, timeout=seconds, check=True)
    return (shared / "transcript").read_text()


def command(script, shared, memory_mib=MEMORY_MIB, nic="none"):
    needs.root()
    qemu = needs.program("qemu-system-x86_64")
    image = next(KERNEL.glob("boot/vmlinuz-*"), None) or needs.missing("a guest kernel: run `make rigs`")
    (shared / "script").write_text(script)
    exports = ("mount_tag=host,path=/,readonly=on,multidevs=remap", f"mount_tag=shared,path={shared}")
    return [
        # Emulated, since nested KVM is not to be relied on.
        *(qemu, "-accel", "tcg", "-m", str(memory_mib), "-nodefaults", "-nic", nic, "-no-reboot"),
        *("-display", "none", "-serial", f"file:{shared}/console"),
        *("-kernel", image, "-initrd", _initrd(shared, image.name.removeprefix("vmlinuz-"))),
        *("-append", "console=ttyS0 quiet panic=-1 mitigations=off cgroup_no_v1=all"),
        *(word for export in exports for word in ("-virtfs", f"local,security_model=none,{export}")),
    ]


def _initrd(shared, version):
    root = shared / "initrd"
    (root / "modules").mkdir(parents=True)
    (root / "bin").mkdir()
    shutil.copy(needs.program("busybox"), root / "bin")
    (root / "init").write_text(_INIT)
    (root / "init").chmod(0o755)
    wanted = ["virtio_pci", "9pnet_virtio", "9p", "overlay"]
    order = subprocess.check_output(
        [needs.program("modprobe"), "-d", KERNEL, "-S", version, "--show-depends", "-a", *wanted], text=True
    )
    modules = dict.fromkeys(line.split()[1] for line in order.splitlines() if line.startswith("insmod"))
    for number, module in enumerate(modules):
        shutil.copy(module, root / "modules" / f"{number:02}-{Path(module).name}")
    needs.program("cpio")
    subprocess.run("find . | cpio --quiet -o -H newc > ../initrd.cpio", shell=True, cwd=root, check=True)
    return shared / "initrd.cpio"
