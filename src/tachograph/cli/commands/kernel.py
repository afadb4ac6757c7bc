"""`tacho kernel`."""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from argparse import ArgumentParser, Namespace
from pathlib import Path

from tachograph.cli.arguments import size
from tachograph.cli.own_command import own_command
from tachograph.common.errors import TachoError
from tachograph.common.log import warn
from tachograph.common.units import size_flag

# The notebook's own Jupyter knows where kernels go.
_INSTALL = """
import sys, ipykernel
from jupyter_client.kernelspec import KernelSpecManager
print(KernelSpecManager().install_kernel_spec(sys.argv[1], sys.argv[2], user=True))
"""
_AT_START = "_ = __import__('runpy').run_path(r'''{resource_dir}/cells.py''', run_name='__main__'); del _"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--python", default=sys.executable, help="that runs the notebooks (default: tacho's)")
    parser.add_argument("--name", default="tacho", help="of the kernel (default: tacho)")
    parser.add_argument("--memory", type=size, metavar="SIZE", help="a limit for each notebook")
    parser.set_defaults(refuse=parser.error)


def execute(arguments: Namespace) -> None:
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]*", arguments.name, re.ASCII):
        arguments.refuse(f"{arguments.name!r} cannot name a kernel: use letters, digits and . _ -")
    if not (found := shutil.which(arguments.python)):
        raise TachoError(f"{arguments.python!r} is not a program: give --python the path of a Python")
    python, limit = (
        os.path.abspath(found),
        ["--memory", size_flag(arguments.memory)] if arguments.memory else [],
    )
    kernel = [python, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    spec = {
        "argv": [*own_command(), "run", "--tag", "jupyter", *limit, "--", *kernel, "-c", _AT_START],
        "display_name": f"Python ({arguments.name})",
        "language": "python",
        "metadata": {"debugger": True},
    }
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.json").write_text(json.dumps(spec, indent=1))
        shutil.copy(Path(__file__).parents[1] / "cells.py", folder)
        done = subprocess.run(
            [python, "-c", _INSTALL, folder, arguments.name], capture_output=True, text=True
        )
    if done.returncode:
        reason = done.stderr.strip().rpartition("\n")[2]
        raise TachoError(
            f"{python} cannot install a kernel ({reason}): install ipykernel there, or give --python"
        )
    warn(f"installed {done.stdout.strip()}. In Jupyter, choose the kernel {spec['display_name']!r}.")
