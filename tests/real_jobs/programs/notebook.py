"""Runs a notebook in a Jupyter kernel, as papermill and nbconvert do. Argument: leak, or raise."""

import os
import sys

from nbclient import NotebookClient
from nbformat import v4

LOAD = """\
import os, time
import numpy as np
def features(day):
    return np.full(200_000, day)
open("kernel.pid", "w").write(str(os.getpid()))
"""
FAULTS = {
    "leak": "days = []\nfor day in range(1000):\n    days.append(features(day))\n    time.sleep(0.03)",
    "raise": "features(1)[10**6]",
}
cells = [LOAD, *(FAULTS[fault] for fault in sys.argv[1:]), "print('result', features(3).sum())"]
notebook = v4.new_notebook(cells=[v4.new_code_cell(cell) for cell in cells])
NotebookClient(notebook, kernel_name=os.environ.get("KERNEL", "python3"), startup_timeout=200).execute()
print(notebook.cells[-1].outputs[0].text)
