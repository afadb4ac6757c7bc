"""What travels to a target is whole, and runs on a bare Python 3.9."""

import ast
import io
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import tachograph
from tachograph.remote import entry
from tachograph.targets.protocol import bundle

SOURCE = Path(tachograph.__file__).parents[1]
# Libraries that a travelling package uses only on the user's machine.
ONLY_AT_HOME = {
    "docker": "tachograph/targets/docker/",  # where it is missing, the `docker` command is used
    "numpy": (
        "tachograph/analysis/summary/arrays.py",
        "tachograph/record/sample_arrays.py",
    ),  # for old records
    "pathspec": "tachograph/targets/protocol/",  # to choose the files to send
    "platformdirs": "tachograph/record/",  # where TACHO_HOME is not set
    "ruamel": "tachograph/job/",  # to read a job file
}


@pytest.fixture(scope="module")
def trees():
    """Parsing them is the test of their syntax."""
    return {
        name: ast.parse(path.read_bytes(), name, feature_version=(3, 9))
        for name, path in bundle.files().items()
        if name.endswith(".py") and name != "pynvml.py"
    }


def imports_in(node):
    """The dotted names that it imports, at once or later, apart from those for the type checker."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        yield from (f"{node.module}.{alias.name}" for alias in node.names)
    is_for_types = isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
    for child in node.orelse if is_for_types else ast.iter_child_nodes(node):
        yield from imports_in(child)


def file_of(dotted):
    path = dotted.replace(".", "/")
    found = [name for name in (f"{path}.py", f"{path}/__init__.py") if (SOURCE / name).exists()]
    return found[0] if found else file_of(dotted.rpartition(".")[0])


def is_on_a_target(dotted, importer):
    top = dotted.partition(".")[0]
    if top == "tachograph":
        return file_of(dotted) in bundle.files()
    if top in ONLY_AT_HOME:
        return importer.startswith(ONLY_AT_HOME[top])
    return top == "pynvml" or top in sys.stdlib_module_names


def test_each_line_of_the_list_names_something():
    assert [pattern for pattern in bundle.CONTENTS if not (SOURCE / pattern.rstrip("/*")).exists()] == []


def test_what_travels_imports_only_what_is_on_a_target(trees):
    imports = [(name, dotted) for name, tree in trees.items() for dotted in imports_in(tree)]
    assert [(name, dotted) for name, dotted in imports if not is_on_a_target(dotted, name)] == []


def test_the_far_end_loads_from_the_bundle_alone(trees, tmp_path):
    zipfile.ZipFile(io.BytesIO(bundle.archive())).extractall(tmp_path)
    packages = ("tachograph/remote/", "tachograph/recorder/", "tachograph/targets/", "tachograph/profiling/")
    names = [name for name in trees if name.startswith(packages)]
    modules = [name.removesuffix(".py").removesuffix("/__init__").replace("/", ".") for name in names]
    code = f"import sys; sys.path.append({str(tmp_path)!r}); import {', '.join(modules)}\n"
    command = [sys.executable, "-I", "-S", "-B", "-c", code + bundle.entry_code("container_trial")]
    subprocess.run(command, check=True)


def test_the_entries_that_a_later_release_calls_keep_their_names():
    assert "tacho_entry.py" in bundle.files()
    assert entry.container_request and entry.pod_exec
