"""A mistake is refused with its place and its likely fix."""

import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tachograph import Job, Kubernetes, Plugins, Resources, TachoError
from tachograph.job.file.keys import JOB
from tachograph.job.file.loader import load
from tachograph.job.file.yaml_tree import ValidationError, parse

BOMB = "x-0: &a0 [x, x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"x-{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 10)}]\n" for n in range(1, 12)
)
CHAIN = "x-0: &a0 [x]\n" + "".join(f"x-{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 30))

MISTAKES = [
    ("name: a\ncomand: x", 2, "write `command`"),
    ("name: a\nmemory: 8Gi", 2, "write `memory`, indented under `resources:`"),
    ("resources:\n  cpus: 1\n  gpu_memory: 8Gi", 3, "not a key of resources: write `gpuMemory`"),
    ("environment: {A: 1}", 1, "write `env`"),
    ("zebra: 1", 1, "one of name, command"),
    ("resources:\n  memory: 32", 2, "write 32Mi or 32Gi"),
    ("resources:\n  memory: 1,5Gi", 2, "such as 1.5Gi"),
    ("resources:\n  memory: 1Ki", 2, "between 4 MiB and"),
    ("resources:\n  cpus: 500m", 2, "such as 0.5 or 8"),
    ("resources:\n  gpus: 0.5", 2, "set gpuMemory or gpuCompute"),
    ("resources:\n  gpus: 0\n  gpuMemory: 1Gi", 3, "leave one of them out"),
    ("resources: {memory:8Gi}", 1, "write `memory: 8Gi`"),
    ("resources: 8Gi", 1, "write a mapping"),
    ("record: maybe", 1, "write true or false"),
    ("nodes: 0", 1, "from 1 to"),
    ("name: two words", 1, "cannot be a name"),
    ("image: ''", 1, "not an image"),
    ("target: gpu-box", 1, "ssh://[USER@]HOST"),
    ("mounts:\n  - /a:/a\n  - /b", 3, "FOLDER:/PATH_INSIDE"),
    ("outputs:\n  - a\n  - ../b", 3, "outside the working folder"),
    ("outputs: [a, ~]", 1, "is empty"),
    ("env:\n  - A=1", 2, "`NAME: value`"),
    ("env: {A=1}", 1, "write `NAME: value`"),
    ("env:\n  export A: 1", 2, "without = or spaces"),
    ("env: {CUDA_VISIBLE_DEVICES: 0,1}", 1, "quote any comma"),
    ("env: {A: 1, HF_TOKEN }", 1, "'HF_TOKEN' stands alone"),
    ("env:\n  PASSWORD: &x1\n  B: 1", 2, "&x1 for an anchor"),
    ("outputs: logs, model", 1, "one item or several"),
    ("outputs:\n  -logs\n  -model", 2, "one item or several"),
    ("target: ssh://a, ssh://b", 1, "one item or several"),
    ("resources: {gpuCompute: 1.0}", 1, "a whole percentage"),
    ("image: python\u200b", 1, "'python\\u200b' is not an image"),
    ("setup:\n  - cd src\n  - make", 2, "after `setup: |`"),
    ("command: train \\\n  --lr 1", 1, "start with `|`"),
    ("command: >\n  train \\\n  --lr 1", 1, "start with `|`"),
    ("command: [train, --sets=dev,test]", 1, 'write "--sets=dev,test"'),
    ("env: {A:1}", 1, "write `A: 1`"),
    ("env:\n  A: [0, 1]", 2, "env.A is a list, not text: put it in quotes"),
    ('env:\n  A: "\\0"', 2, "no program can be given"),
    ("env:\n  A: {{ rate }}", 2, "template"),
    ("command: []", 1, "no command"),
    ("command:\n  - echo\n  - note: done", 3, "put it in quotes"),
    ("command:\n  - echo\n  -\n  - done", 3, "is empty"),
    ("command: [train, --gpus, 0,1]", 1, 'write "0,1"'),
    ("command: [train, \N{EN DASH}epochs]", 1, "write - or --"),
    ("command: “python train.py”", 1, "word processor's quote"),
    ("command: ! grep x y", 1, "quote the value"),
    ("command: !!python/object/apply:os.getpid []", 1, "for a tag"),
    ("command: echo note: done", 1, "quote a value that holds `: `"),
    ('command: "C:\\data"', 1, "single ones"),
    ('name: a\ncommand: "echo\nimage: b\n', 2, "close the quote"),
    ("name: a\ncommand: [echo\nimage: b\nnodes: 1", 2, "close the bracket"),
    ("name: a\nimage:b\nnodes: 1", 2, "space after the colon"),
    ("env:\n    A: 1\n  B: 2", 3, "indent the line"),
    ("env:\n\tA: 1", 2, "tab"),
    ("env:\n\xa0\xa0A: 1", 2, "no-break space"),
    ("name:\xa0a\n\nimage: b", 1, "no-break space"),
    ("name: a\nimage: b\nname: c", 3, "already set on line 1"),
    ("outputs: [*.ckpt]", 1, "quote it"),
    ("env: &self {A: *self}", 1, "no anchor above it"),
    ("env: {<<: a}", 1, "merges mappings"),
    ("name: a\n---\nname: b", 3, "one job to a file"),
    ("```yaml\nname: a\n```", 1, "Markdown"),
    ("- name: a", 1, "a job file is a list"),
    ("name: a\nimage: \x1b[0m", 2, "U+001B"),
    ("name: a\n# café".encode("latin-1"), 2, "not UTF-8"),
    ("kubernetes:\n  tolerations:\n    - operator: exists", 3, "Equal or Exists"),
    pytest.param(BOMB, 4, "more than 10,000 values", id="alias bomb"),
    pytest.param(f"x-a: &a {'x' * 20_000}\ncommand: [{'*a, ' * 60}]", 2, "1 MiB", id="text bomb"),
    pytest.param(CHAIN, 16, "more than 16 deep", id="alias chain"),
    pytest.param("[" * 100_000, 1, "more than 16 deep", id="nesting"),
]


@pytest.mark.parametrize(("text", "line", "fix"), MISTAKES)
def test_a_mistake_has_its_file_line_and_fix(read, text, line, fix):
    with pytest.raises(TachoError, match=rf"job\.yaml:{line}: .*{re.escape(fix)}"):
        read(text)


@pytest.mark.parametrize(
    ("text", "cause"), [("", "is empty"), ("---\n# a", "is empty"), ("name: a", "no command")]
)
def test_a_file_with_nothing_to_run(read, text, cause):
    with pytest.raises(TachoError, match=cause):
        read(text)


@pytest.mark.parametrize(
    ("path", "cause"), [("/dev/zero", "larger than 256 KiB"), ("/", "directory"), ("/no/job.yaml", "No such")]
)
def test_a_path_that_is_no_job_file(path, cause):
    with pytest.raises(TachoError, match=cause):
        load(path)


def test_nothing_starts_after_a_mistake(tacho):
    (tacho.folder / "job.yaml").write_text("command: touch started\nrecrod: false\n")
    done = tacho("run", "-f", "job.yaml")
    assert (done.returncode, done.stderr) == (
        125,
        "tacho: job.yaml:2: 'recrod' is not a key: write `record`\n",
    )
    assert [path.name for path in tacho.folder.iterdir()] == ["job.yaml"]


PIECES = [*"[]{},:-?&*!|>'\"\\#%\t\n 1a", ": ", "\n  ", "\n- ", "<<: ", "&a ", "*a", "---", "\\U", "1e99"]


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(st.lists(st.sampled_from([*PIECES, *(f"{key}: " for key in JOB.keys)]), max_size=12).map("".join))
def test_any_text_is_a_job_or_a_mistake(text):
    try:
        root = parse(text)
        assert root is None or isinstance(JOB.read(root, ""), Job)
    except ValidationError as error:
        assert 1 <= error.line <= text.count("\n") + 1


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Job(print), "give a list of words"),
        (lambda: Job(b"ls"), "give a list of words"),
        (lambda: Job(["train", None]), "a word of the command is None"),
        (lambda: Job("x", name=3), "name is 3: give text"),
        (lambda: Job("x", nodes="2"), "nodes is '2'"),
        (lambda: Job("x", env=["A=1"]), "give a dict"),
        (lambda: Job("x", env={"A": None}), "env['A'] is None"),
        (lambda: Job("x", mounts={"/a": "/b"}), "give text, or a list"),
        (lambda: Job("x", resources={"gpus": 1}), "give a tachograph.Resources"),
        (lambda: Job("x", record="false"), "give True or False"),
        (lambda: Plugins(profile_memory="no"), "give True or False"),
        (lambda: Kubernetes(service_account=3), "3 is not the name"),
        (lambda: Kubernetes(run_as_user=True), "run_as_user is True"),
        (lambda: Kubernetes(teardown_seconds=None), "teardown_seconds is None"),
        (lambda: Kubernetes(secrets=[None]), "secrets holds None"),
        (lambda: Kubernetes(node_selector=["spot"]), "give a dict"),
        (lambda: Kubernetes(tolerations=["gpu"]), "as a dict"),
        (lambda: Resources(cpus="8"), "cpus is '8': give a number"),
        (lambda: Resources(gpus=True), "gpus is True"),
        (lambda: Resources(memory=[8]), "32Gi"),
        (lambda: Resources(memory=float("nan")), "must be between"),
    ],
)
def test_a_wrong_type_in_python_is_named(build, message):
    with pytest.raises(TachoError, match=re.escape(message)):
        build()


def test_python_may_give_paths_and_numbers():
    job = Job([Path("train"), 0.5], outputs=Path("out"), env={"DATA": Path("/data")}, target=None)
    assert (job.command, job.outputs, job.env) == (("train", "0.5"), ("out",), {"DATA": "/data"})
    assert Job.from_json(job.as_json()) == job
    asked = Kubernetes(node_selector={"gpus": 8}, tolerations={"key": "gpu"}, volumes=None)
    assert (asked.node_selector, asked.tolerations, asked.volumes) == ({"gpus": "8"}, ({"key": "gpu"},), ())
