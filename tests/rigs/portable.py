"""A copy of tacho and what it imports, for a container or another user that cannot reach this checkout."""

import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

SYSTEM_PYTHON = "/usr/bin/python3"

_LIST_IMPORTS = """
import sys
before = set(sys.modules)
import pynvml, tachograph.cli.commands.run
for name in sys.modules.keys() - before - sys.stdlib_module_names:
    module = sys.modules[name]
    if "." not in name and getattr(module, "__file__", None):
        print(getattr(module, "__path__", [module.__file__])[0])
"""


@contextmanager
def copy():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for source in map(
            Path, subprocess.check_output([sys.executable, "-c", _LIST_IMPORTS], text=True).splitlines()
        ):
            (shutil.copytree if source.is_dir() else shutil.copy)(source, folder / source.name)
        subprocess.run(["chmod", "-R", "a+rX", folder], check=True)
        yield folder
