"""Choosing the state folder, clearing up, and running from a zipapp."""

import ast
import os
import shutil
import subprocess
import sys
import zipapp
from pathlib import Path

import pytest

from tachograph.common import units
from tachograph.heap import budget, preload
from tachograph.record import frames
from tachograph.record.frames import Frame
from tachograph.system import procfs
from tests.helpers import heap_jobs, needs


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    return heap_jobs.use_scratch_folders(tmp_path, monkeypatch)


def test_passes_over_noexec_small_and_memory_backed_mounts(tmp_path):
    needs.root()
    for name in "noexec", "small", "disk":
        (tmp_path / name).mkdir()
    code = f"""if True:
        from tachograph.heap import places, preload
        folders = ["/dev/shm", "/proc", *("{tmp_path}/" + name for name in ("noexec", "small", "disk"))]
        places._scratch_folders = lambda: folders
        places.library_folders = lambda: [folders[2] + "/lib", folders[4] + "/lib"]
        print(preload.install_library(), *places.usable_state_roots())
    """
    mounts = "mount -t tmpfs -o noexec,size=1g none noexec && mount -t tmpfs -o size=8m none small"
    command = [needs.program("unshare"), "--mount", "sh", "-c", f'{mounts} && "$@"', "sh"]
    output = subprocess.check_output([*command, sys.executable, "-c", code], cwd=tmp_path, text=True)
    library, *roots = (Path(path).relative_to(tmp_path).parts[0] for path in output.split())
    assert (library, sorted(roots)) == ("disk", ["disk", "noexec"])


def test_sweeps_only_folders_that_are_ownerless_idle_and_unused(scratch, jobs):
    root = Path(jobs.folder).parent
    no_such_pid = 1 << 22
    idle, used = root / f"{no_such_pid}-idle", root / f"{no_such_pid}-used"
    for folder in idle, used:
        folder.mkdir()
        budget.grant(folder, None)
    jobs.start("", env={preload.FOLDER_VARIABLE: str(idle)}).finish()
    jobs.ready("pause()", env={preload.FOLDER_VARIABLE: str(used)})
    preload.sweep()
    assert set(root.iterdir()) == {Path(jobs.folder), idle, used}
    for path in root.rglob("*"):
        os.utime(path, (0, 0))
    preload.sweep()
    assert set(root.iterdir()) == {Path(jobs.folder), used}


def test_works_from_a_zipapp_on_python_3_9_with_light_imports(tmp_path):
    shutil.copytree(
        heap_jobs.PACKAGE, tmp_path / "app/tachograph/heap", ignore=shutil.ignore_patterns("__pycache__")
    )
    shutil.copytree(Path(procfs.__file__).parent, tmp_path / "app/tachograph/system")
    shutil.copytree(Path(units.__file__).parent, tmp_path / "app/tachograph/common")
    shutil.copytree(Path(frames.__file__).parent, tmp_path / "app/tachograph/record")
    (tmp_path / "app/tachograph/__init__.py").touch()
    (tmp_path / "app/__main__.py").write_text("""if True:
        import os, sys
        import tachograph.system.procfs  # the recorder has it already
        before = set(sys.modules)
        from tachograph.heap import preload
        env, folder = preload.prepare(dict(os.environ))
        print(sorted(name for name in set(sys.modules) - before if not name.startswith("tachograph")))
        from tachograph.heap import retention, watcher, window
        command = [sys.argv[1], "-c", "import os; x = bytes(50 << 20); os._exit(0)"]
        os.spawnve(os.P_WAIT, command[0], command, env)
        print(watcher.HeapWatcher(folder).poll()[0].sites[0].stack)
        preload.remove(folder)
    """)
    zipapp.create_archive(tmp_path / "app", tmp_path / "app.pyz")
    output = subprocess.check_output(
        [heap_jobs.python("3.9"), tmp_path / "app.pyz", heap_jobs.python("3.14")], text=True
    )
    imported, stack = output.splitlines()
    assert set(ast.literal_eval(imported)) <= {"binascii"}
    assert stack == repr((Frame("<string>", 1, "<module>"),))
