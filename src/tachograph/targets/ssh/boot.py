"""The first code on the remote host, sent as text. It unpacks the bundle, once, and puts it on the path."""

import os
import sys

MARK = "tachograph-remote"


def boot(digest):  # type: ignore[no-untyped-def]  # any Python 3 must get as far as telling its version
    # The job gets the environment as it was, from /proc.
    data = os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share")
    home = os.path.join(os.environ.get("TACHO_HOME") or os.path.join(data, "tachograph"), "hosted")
    os.environ["TACHO_HOME"] = home = os.path.abspath(os.path.expanduser(home))
    folder = os.path.join(home, "bundles", digest)
    state = "has" if os.path.isdir(folder) else "lacks"
    print("\n" + " ".join([MARK, sys.platform, *map(str, sys.version_info[:2]), state]), flush=True)
    if state == "lacks":
        import io
        import shutil
        import tempfile
        import zipfile

        content = sys.stdin.buffer.read(int(sys.stdin.buffer.readline() or sys.exit()))
        os.makedirs(home, 0o700, exist_ok=True)
        os.makedirs(os.path.dirname(folder), exist_ok=True)
        draft = tempfile.mkdtemp(dir=os.path.dirname(folder))
        try:
            zipfile.ZipFile(io.BytesIO(content)).extractall(draft)
            os.chmod(draft, 0o755)
            os.rename(draft, folder)
        except OSError:
            if not os.path.isdir(folder):  # or else another launch was quicker
                raise
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    sys.path.append(folder)
