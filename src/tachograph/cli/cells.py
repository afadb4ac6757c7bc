"""Runs inside a recorded Jupyter kernel. It saves each cell under the file name that its frames carry.

That name is a hash, so it is made a link to a file that is named for the cell's number.
"""

import atexit
import os
import shutil
import sys
from contextlib import suppress
from typing import Any


def save(path: str, number: int, code: str) -> None:
    folder, cell = os.path.dirname(path), f"cell-{number}.py"
    if not os.path.basename(folder).startswith("ipykernel_") or os.path.lexists(path):
        return
    with suppress(FileExistsError):
        os.mkdir(folder, 0o700)
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
    if os.lstat(folder).st_uid == os.geteuid():
        with open(os.path.join(folder, cell), "x", encoding="utf-8") as file:
            file.write(code)
        os.symlink(cell, path)


def main() -> None:
    shell = sys.modules["IPython"].get_ipython()
    cache = shell.compile.cache

    def cache_and_save(code: str, number: int = 0, *arguments: Any, **options: Any) -> Any:
        path = cache(code, number, *arguments, **options)
        with suppress(OSError, ValueError):
            save(path, number, code)
        return path

    shell.compile.cache = cache_and_save


if __name__ == "__main__":
    main()
