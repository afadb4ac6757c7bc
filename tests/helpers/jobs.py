"""Small jobs that several tests share."""

import sys

from tests.helpers.command import python

LEAK = """
import time
kept = []
for _ in range({steps}):
    kept.append(b"x" * ({mib} << 20))
    time.sleep({pause})
"""
HOG = LEAK.format(steps=400, mib=8, pause=0.03)
WAITS_FOR_A_LINE = python("print('ready', flush=True); input(); print('done')")


def leak(steps=400, mib=2, pause=0.04):
    return python(LEAK.format(steps=steps, mib=mib, pause=pause))


def with_hogging_worker(afterwards, executable=sys.executable):
    """A job whose worker is killed for memory. `afterwards` is what the job then does."""
    code = f"import subprocess, sys\nsubprocess.run([sys.executable, '-c', {HOG!r}])\n{afterwards}"
    return [executable, "-c", code]
