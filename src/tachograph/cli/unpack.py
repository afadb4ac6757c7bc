"""The `__main__` of a `tacho.pyz`. It unpacks the file, since no library can be preloaded from a zip."""

import os
import sys

MIN_PYTHON = (3, 10)
START_FAILED_CODE = 125


def unpacked(archive: str, digest: str) -> str:
    """The first folder that serves: in the user's cache, or where there is none, in the temporary folder."""
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    scratch = os.environ.get("TMPDIR") or "/tmp"
    reasons = []
    for parent in (f"{cache}/tachograph", f"{scratch}/tachograph-{os.geteuid()}"):
        folder = os.path.abspath(f"{parent}/bundle-{digest}")
        try:
            os.makedirs(parent, 0o700, exist_ok=True)
            if os.lstat(parent).st_uid != os.geteuid():
                raise PermissionError(f"{parent} is another user's")
            if not os.path.isdir(folder):
                extract(archive, folder)
            return folder
        except OSError as error:
            reasons.append(str(error))
    raise OSError(
        f"cannot unpack {archive} ({'; '.join(reasons)}): set XDG_CACHE_HOME to a folder of your own"
    )


def extract(archive: str, folder: str) -> None:
    import shutil
    import tempfile
    import zipfile

    draft = tempfile.mkdtemp(dir=os.path.dirname(folder))
    try:
        with zipfile.ZipFile(archive) as packed:
            packed.extractall(draft)
        os.chmod(draft, 0o755)
        os.rename(draft, folder)
    except OSError:
        if not os.path.isdir(folder):  # or else another task of the same job was quicker
            raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def main() -> None:
    loader = globals()["__loader__"]
    try:
        if sys.version_info < MIN_PYTHON:
            raise OSError("this file needs Python 3.10 or later: start it with another")
        sys.path[0] = unpacked(loader.archive, loader.get_data("digest").decode())
    except OSError as error:
        print(f"tacho: {error}", file=sys.stderr)
        sys.exit(START_FAILED_CODE)
    from tachograph.cli.main import main as tacho

    try:
        tacho()
    except ModuleNotFoundError as error:
        sys.exit(
            f"tacho: this needs {error.name}, which the bundle leaves out: use a full install of tachograph"
        )


if __name__ == "__main__":
    main()
