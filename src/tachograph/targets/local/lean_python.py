"""Runs one of our modules in a Python that no module or setting of the user's can affect."""

from __future__ import annotations

import os
import sys
from importlib.util import find_spec

from tachograph.common.errors import START_FAILED_CODE


def lean_python(module: str, failure: str = "cannot start the job") -> list[str]:
    """The command that runs a module's `main`."""
    package = os.path.abspath(__file__).rpartition("/tachograph/")[0]
    bindings = find_spec("pynvml")
    folders = [package, *([os.path.dirname(bindings.origin)] if bindings and bindings.origin else [])]
    # Whatever stops it, such as an uninstall during the run, is said in one line and not in a traceback.
    said = f"print({'tacho: ' + failure!a}, f'({{error}})', file=sys.stderr, flush=True)"
    report = f"sys.excepthook = lambda _, error, __: ({said}, __import__('os')._exit({START_FAILED_CODE}))"
    code = f"import sys; sys.path += {folders!a}; {report}; from {module} import main; main()"
    return [sys.executable, "-I", "-S", "-X", f"utf8={sys.flags.utf8_mode}", "-c", code]
