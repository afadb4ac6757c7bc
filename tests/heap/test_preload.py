"""Installing the library, choosing the state folder, and clearing up."""

import ast
import os
import shutil
import subprocess
import sys
import zipapp
from pathlib import Path

import pytest

from tachograph.heap import places, preload
from tachograph.record import frames
from tachograph.record.frames import Frame
from tachograph.system import procfs
from tests.helpers import heap_jobs, needs


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """Three candidate folders, in place of the machine's."""
    folders = [tmp_path / name for name in "abc"]
    for folder in folders:
        folder.mkdir()
    monkeypatch.setattr(places, "_scratch_folders", lambda: list(map(str, folders)))
    monkeypatch.setattr(places, "library_folders", lambda: [str(folder / "lib") for folder in folders])
    return folders


def test_chains_and_replaces_an_outer_runs_sampler(scratch):
    outer, outer_folder = preload.prepare({"LD_PRELOAD": "a.so b.so", "KEPT": "1"})
    inner, folder = preload.prepare(outer)
    assert inner == {**outer, preload.FOLDER_VARIABLE: folder}
    assert inner["LD_PRELOAD"] == f"{preload.install_library()}:a.so:b.so"
    assert folder != outer_folder
    assert os.stat(folder).st_mode & 0o777 == 0o700


def test_leaves_a_sanitized_job_alone(scratch):
    with pytest.raises(OSError, match="sanitizer"):
        preload.prepare({"LD_PRELOAD": "/usr/lib/libasan.so.8"})


def test_the_library_is_readable_whatever_the_umask_and_is_repaired(scratch):
    umask = os.umask(0o077)
    try:
        library = Path(preload.install_library())
    finally:
        os.umask(umask)
    assert (library.parent.stat().st_mode & 0o777, library.stat().st_mode & 0o777) == (0o755, 0o644)
    content = library.read_bytes()
    library.write_bytes(content[:100])
    assert Path(preload.install_library()).read_bytes() == content


def test_folders_that_others_could_write_are_passed_over(scratch):
    (scratch[0] / "lib").mkdir()
    (scratch[0] / "lib").chmod(0o777)
    (scratch[1] / "lib").symlink_to(scratch[1])
    assert Path(preload.install_library()).parent == scratch[2] / "lib"
    (scratch[2] / "lib").chmod(0o777)
    with pytest.raises(OSError, match=r"no folder can hold the sampler's library.*not this user's alone"):
        preload.prepare({})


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
