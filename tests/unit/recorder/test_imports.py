"""What is loaded before a job starts."""

import subprocess
import sys


def test_starting_a_job_imports_nothing_that_reads_records():
    code = "import sys, tachograph.cli.main, tachograph.cli.commands.run; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"tachograph.diagnosis", "tachograph.record.run", "pynvml", "subprocess"} & set(imported)
