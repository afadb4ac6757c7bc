"""Mounts a FUSE file system of one file, `data`, whose server stops answering, and runs a command beside it.

    unshare --mount python stalling_mount.py FOLDER REQUEST SECONDS COMMAND...

Each REQUEST (open, read or statfs) waits SECONDS for its answer, or until the command has ended and closed
its stderr. A process that waits for it cannot be killed, as with a bucket whose network has gone.
"""

import errno
import os
import select
import stat
import struct
import subprocess
import sys
import time

from tachograph.system import linux

LOOKUP, FORGET, GETATTR, OPEN, READ, STATFS, INIT, INTERRUPT, BATCH_FORGET = 1, 2, 3, 14, 15, 17, 26, 36, 42
REQUESTS = {"open": OPEN, "read": READ, "statfs": STATFS}
ROOT, DATA, SIZE = 1, 2, 1 << 30
LIFETIME_SECONDS = 120


def attributes(node):
    mode = stat.S_IFDIR | 0o755 if node == ROOT else stat.S_IFREG | 0o644
    return struct.pack("6Q12x2I20x", node, SIZE, 0, 0, 0, 0, mode, 1)


def answer_to(kind, node, body):
    """Bytes, or an error's number. The layouts are those of linux/fuse.h."""
    if kind == INIT:
        return struct.pack("4I4xI40x", 7, 31, 1 << 17, 1, 1 << 17)  # reads are asynchronous, as in libfuse
    if kind == LOOKUP:
        return struct.pack("4Q8x", DATA, 0, 99, 99) + attributes(DATA) if body == b"data\0" else errno.ENOENT
    if kind == GETATTR:
        return struct.pack("Q8x", 99) + attributes(node)
    if kind == READ:
        return bytes(struct.unpack_from("16xI", body)[0])
    return {OPEN: bytes(16), STATFS: struct.pack("5Q3I28x", *[999] * 5, 4096, 255, 4096)}.get(
        kind, errno.ENOSYS
    )


def serve(device, stalled, seconds, said):
    waiting, deadline = [], time.monotonic() + LIFETIME_SECONDS
    while time.monotonic() < deadline:
        ready = select.select([device, said], [], [], 0.05)[0]
        if said in ready and not os.write(2, os.read(said, 65536)):
            return
        if device in ready:
            request = os.read(device, 1 << 20)
            kind, unique, node = struct.unpack_from("4xI2Q", request)
            if kind not in (FORGET, INTERRUPT, BATCH_FORGET):
                due = time.monotonic() + seconds * (kind == stalled)
                waiting = sorted([*waiting, (due, unique, answer_to(kind, node, request[40:]))])
        while waiting and waiting[0][0] <= time.monotonic():
            _, unique, answer = waiting.pop(0)
            code, data = (answer, b"") if isinstance(answer, int) else (0, answer)
            os.write(device, struct.pack("IiQ", 16 + len(data), -code, unique) + data)
    sys.exit("the command's stderr was never closed")


def main(folder, request, seconds, *command):
    device = os.open("/dev/fuse", os.O_RDWR)
    linux.mount("fuse.bucket", folder, 0, f"fd={device},rootmode=40000,user_id=0,group_id=0")
    with subprocess.Popen(command, stderr=subprocess.PIPE) as child:
        try:
            serve(device, REQUESTS[request], float(seconds), child.stderr.fileno())
        finally:
            os.close(device)  # which fails every request that waits
    sys.exit(child.returncode)


if __name__ == "__main__":
    main(*sys.argv[1:])
