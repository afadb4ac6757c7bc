"""The CUDA build of PyTorch, with its real allocator and autograd threads, on the fake driver's GPUs."""

import re
import subprocess
from pathlib import Path

from tests.helpers import needs

DEFAULT_VERSION = "2.14.1"


def versions():
    """Those that scripts/cuda-rigs.sh has installed."""
    return sorted({DEFAULT_VERSION, *(it.parent.name for it in needs.RIGS.glob("cuda/*/ready"))})


def interpreter(version=DEFAULT_VERSION):
    return needs.rig(f"cuda/{version}/ready").with_name("bin") / "python"


def build(folder, version=DEFAULT_VERSION):
    """Returns a command that runs that PyTorch's Python. It needs the environment of a `nvml.Driver`."""
    venv = interpreter(version).parents[1]
    [site] = venv.glob("lib/python*/site-packages")
    imports = subprocess.check_output(
        ["nm", "-D", "--undefined-only", *site.glob("torch/lib/*.so")], text=True
    )
    names = set(re.findall(r" ((?:__cuda|cuda[A-Z]|cublas|cu[A-Z])\w*)", imports))
    names |= set(re.findall(r"_\((cu\w+)", (site / "torch/include/c10/cuda/driver_api.h").read_text()))
    rest = folder / "rest.c"
    rest.write_text("".join(f"__attribute__((weak)) int {name}(void) {{ return 0; }}\n" for name in names))
    headers = [f"-I{it}" for it in site.glob("nvidia/*/include")]
    library = folder / "libcuda.so.1"
    flags = ["-shared", "-fPIC", "-O1", "-w", f"-Wl,-soname,{library.name}", "-o", library]
    subprocess.run(
        [needs.program("gcc"), *flags, *headers, Path(__file__).with_suffix(".c"), rest], check=True
    )
    command = folder / "python"
    command.write_text(f'#!/bin/sh\nLD_PRELOAD="$LD_PRELOAD {library}" exec {venv}/bin/python "$@"\n')
    command.chmod(0o755)
    return command
