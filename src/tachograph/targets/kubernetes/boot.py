"""The first code in each container, given as text. It unpacks the bundle, once, and puts it on the path."""

import os
import sys


def boot(root, role):  # type: ignore[no-untyped-def]  # any Python 3 must get as far as telling its version
    if sys.version_info < (3, 9):  # noqa: UP036
        version = sys.version.split()[0]
        sys.stderr.write("tacho: the image has Python " + version + ", and 3.9 or later is needed\n")
        sys.exit(125)
    if role == "sidecar":  # a short job may end before it is ready
        import signal

        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    folder = root + "/bundle"
    if not os.path.isdir(folder):
        import fcntl
        import io
        import zipfile

        with open(folder + ".lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not os.path.isdir(folder):
                content = io.BytesIO()
                for name in sorted(os.listdir(root + "/sent")):
                    if name.startswith("bundle.zip."):
                        with open(root + "/sent/" + name, "rb") as part:
                            content.write(part.read())
                zipfile.ZipFile(content).extractall(folder + ".draft")
                os.rename(folder + ".draft", folder)
    sys.path.append(folder)
