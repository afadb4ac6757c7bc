"""What is loaded before a job starts."""

import subprocess
import sys


def test_starting_a_job_imports_nothing_that_reads_records():
    code = "import sys, tachograph.cli.main, tachograph.cli.commands.run; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"tachograph.diagnosis", "tachograph.record.run", "pynvml", "subprocess"} & set(imported)


def test_the_supervisor_loads_no_large_module_that_it_does_not_need():
    code = (
        f"import sys; sys.path += {sys.path}; import tachograph.recorder.supervisor.main; print(*sys.modules)"
    )
    imported = subprocess.check_output([sys.executable, "-I", "-S", "-c", code], text=True).split()
    assert not {"pathlib", "subprocess", "dataclasses"} & set(imported)
