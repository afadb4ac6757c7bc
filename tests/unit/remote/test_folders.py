"""The folders at the far end, driven by the requests that a launch makes, with no job in them."""

import os
import shutil
import time
from contextlib import ExitStack
from itertools import count

import pytest

from tachograph.job.spec import Job
from tachograph.record import layout, locks, machine
from tachograph.remote.folders import checkout, files, merging, outputs, pruning, submission
from tachograph.remote.launch import Launch
from tachograph.targets.protocol import transfer, workdir
from tachograph.targets.protocol.transfer import FileEntry
from tachograph.targets.protocol.wire import CHUNK_BYTES

FOLDER = "project-0123abcd"
_seconds = count(1_700_000_000)


def write(folder, contents):
    for name, text in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
        os.utime(folder / name, (next(_seconds),) * 2)


def read(folder):
    return {name: (folder / name).read_text() for name, _ in files.walk(folder) if (folder / name).is_file()}


class Run:
    """A launch, which counts as running until its `end`."""

    def __init__(self, project, name, named, key, folder):
        self.launch, self.named, self.notes = Launch(name, key), list(named), []
        entries = {name: FileEntry.of(it) for name, it in workdir.sendable(project, 1 << 30).items()}
        (reply,) = submission.compare(self.launch, folder, entries, self.named)
        self.sent = sorted(reply.fields["differing"])
        list(submission.store(self.launch, folder, {}, transfer.contents(project, self.sent)))
        outputs.note_start(self.launch, self.named, None)
        layout.write_json(str(self.launch.path("origin")), {"node": machine.here().node, "folder": folder})
        self._lock = open(locks.hold(str(self.launch.path("log"))))  # noqa: SIM115

    def start(self, writing=None):
        self.folder = checkout.check_out(self.launch, self.notes.append)
        pruning.after_launch(self.launch.origin().folder)
        write(self.folder, writing or {})
        return self

    def end(self):
        self._lock.close()
        return self

    def listing(self):
        (reply,) = outputs.list_outputs(self.launch, FOLDER, self.named)
        return reply.fields

    def fetch(self, into):
        list(transfer.receive(into, outputs.load(self.launch, FOLDER, list(self.listing()["entries"]))))
        return read(into)


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("TACHO_HOME", str(tmp_path / "hosted"))
    return tmp_path / "hosted"


@pytest.fixture
def project(tmp_path):
    write(tmp_path / "project", {"train.py": "1"})
    return tmp_path / "project"


@pytest.fixture
def submit(home, project):
    names = count(1)
    with ExitStack() as cleanup:

        def submitted(*named, name=None, key="k", folder=FOLDER):
            run = Run(project, name or f"run{next(names)}", named, key, folder)
            cleanup.callback(run.end)
            return run

        yield submitted


def test_a_submitted_file_that_a_job_changed_is_restored_and_the_jobs_is_kept(submit, home):
    submit().start({"train.py": "changed"}).end()
    second = submit().start()
    assert (read(second.folder), second.sent) == ({"train.py": "1"}, [])
    assert read(home / "saved/run1.k/replaced") == {"train.py": "changed"}
    assert "saved/run1.k/replaced" in second.notes[0]


def test_code_under_outputs_is_as_submitted_even_if_it_is_older(submit, project):
    write(project, {"gone.py": ""})
    submit(".").start({"model": "a"}).end()
    (project / "gone.py").unlink()
    (project / "train.py").write_text("0")
    os.utime(project / "train.py", (1, 1))
    second = submit(".").start()
    assert read(second.folder) == {"train.py": "0", "model": "a"}
    assert second.listing()["entries"] == {}


def test_a_fetched_output_is_not_sent_back_and_a_queued_run_gets_the_newest(submit, project):
    first = submit("model").start({"model": "early"})
    first.fetch(project)
    second = submit("model")
    write(first.folder, {"model": "late"})
    first.end()
    assert (second.sent, read(second.start().folder)["model"]) == ([], "late")
    second.end()
    write(project, {"model": "the user's"})
    assert read(submit("model").start().folder)["model"] == "the user's"


def test_bytecode_of_the_last_version_goes(submit, project):
    first = submit().start({"__pycache__/train.cpython-312.pyc": "", "__pycache__/other.pyc": ""}).end()
    write(project, {"train.py": "2"})
    submit().start()
    assert os.listdir(first.folder / "__pycache__") == ["other.pyc"]


def test_data_is_not_copied_for_the_next_run_nor_for_one_beside_it(submit, monkeypatch, home):
    monkeypatch.setattr(merging, "_MAX_COPIED_BYTES", 100)
    made = {"data/set": "x" * 1000, "out/model": "m" * 1000, "notes": "small"}
    inode = (submit("out").start(made).end().folder / "data/set").stat().st_ino
    second, third = submit("out").start(), submit("out").start()
    assert {(run.folder / "data/set").stat().st_ino for run in (second, third)} == {inode}
    assert third.notes[1].endswith(": data") and list(read(home / "saved")) == ["run1.k/outputs/out/model"]
    write(third.folder, {"out/model": "in place", "notes": "in place"})
    assert read(second.folder) == made | {"train.py": "1"}


def test_side_folders_follow_the_lasting_one_and_bring_nothing_back_from_the_dead(submit):
    trainer = submit().start({"step-1/model": ""})
    submit().start({"a": ""}).end()
    shutil.rmtree(trainer.folder / "step-1")
    write(trainer.folder, {"step-2/model": ""})
    third = submit().start({"b": ""}).end()
    assert sorted(os.listdir(third.folder)) == ["a", "b", "step-2", "train.py"]
    shutil.rmtree(trainer.folder / "step-2")
    trainer.end()
    assert sorted(os.listdir(submit().start().folder)) == ["a", "b", "train.py"]
    assert not third.folder.exists()


def test_an_environment_in_a_side_folder_runs_that_folders_code(submit):
    first = submit().start()
    paths = (".venv/bin/activate", ".venv/lib/python3.12/site-packages/__editable__.project.pth")
    write(first.folder, {".venv/pyvenv.cfg": "", **dict.fromkeys(paths, f"{first.folder}/src")})
    (first.folder / "latest").symlink_to(first.folder / "train.py")
    second = submit().start()
    assert {read(second.folder)[path] for path in paths} == {f"{second.folder}/src"}
    assert os.readlink(second.folder / "latest") == f"{second.folder}/train.py"
    write(second.folder, {".venv/bin/new": f"#!{second.folder}/.venv/bin/python"})
    first.end(), second.end()
    assert read(submit().start().folder)[".venv/bin/new"] == f"#!{first.folder}/.venv/bin/python"


def test_parts_of_one_run_share_a_folder_if_their_files_are_the_same(submit, project):
    parts = [submit(name="pair", key=key).start() for key in "ab"]
    write(project, {"train.py": "2"})
    assert parts[0].folder == parts[1].folder != submit(name="pair", key="c").start().folder


def test_a_fetch_goes_on_when_a_queued_run_takes_the_folder(submit, tmp_path):
    made = {"out/a": "a" * (3 * CHUNK_BYTES), "out/b": "b"}
    first = submit("out").start(made).end()

    def overtaken():
        for number, message in enumerate(outputs.load(first.launch, FOLDER, list(made))):
            yield message
            if number == 0:
                submit("out").start(dict.fromkeys(made, "z" * (3 * CHUNK_BYTES)))

    list(transfer.receive(tmp_path / "got", overtaken()))
    assert read(tmp_path / "got") == made


def test_with_no_room_the_job_runs_and_no_later_file_passes_for_an_earlier_ones(
    submit, monkeypatch, tmp_path
):
    monkeypatch.setattr(files, "_MAX_SHARE_OF_FREE_SPACE", 0)
    first = submit("out").start({"out/a": "1", "out/b": "1"})
    beside = submit("out").start().end()
    write(beside.folder, {"out/c": "older"})
    write(first.folder, {"out/c": "newer"})
    first.end()
    later = submit("out").start({"out/a": "2"})
    assert "no room" in later.notes[0] and list(first.listing()["missing"]) == ["out/a"]
    assert first.fetch(tmp_path / "first") == {"out/b": "1", "out/c": "newer"}
    assert beside.fetch(tmp_path / "beside") == {"out/c": "older"}


def test_old_versions_go_once_no_run_waits_for_them(submit, project, home):
    queued = submit()
    for text in "23":
        write(project, {"train.py": text})
        submit().start().end()
    assert sorted(read(home / "sent" / FOLDER / "objects").values()) == ["1", "3"]
    assert read(queued.start().folder) == {"train.py": "1"}
    assert list(read(home / "sent" / FOLDER / "objects").values()) == ["3"]


def test_an_idle_folder_loses_only_what_was_sent(submit, home, tmp_path):
    idle = submit("model").start({"model": "m", "data": "d"}).end()
    empty, busy = (submit(folder=name).start() for name in ("empty-0000aaaa", "busy-0000aaaa"))
    recent = submit(folder="recent-0000aaaa").start().end()
    empty.end()
    for run, days in ((idle, 31), (empty, 31), (busy, 31), (recent, 29)):
        os.utime(f"{run.folder}.json", (time.time() - days * 86400,) * 2)
    submit(folder="other-0000aaaa").start()
    assert read(idle.folder) == {"model": "m", "data": "d"} and not (home / "sent" / FOLDER).exists()
    assert not empty.folder.exists() and read(busy.folder) == read(recent.folder) == {"train.py": "1"}
    assert idle.fetch(tmp_path / "got") == {"model": "m"}
    assert read(submit().start().folder)["train.py"] == "1"


def test_what_git_ignores_is_named_but_for_litter(project, capfd):
    ignored = ("data/a", "raw/deep/b", "raw/c", "src/cache/d", ".env", "__pycache__/e.pyc", "src/f.pyc")
    write(project, dict.fromkeys((*ignored, "raw/.gitkeep", "src/model.py"), ""))
    write(project, {".gitignore": "data/\nraw/*\n!.gitkeep\ncache/\n.env\n*.pyc\n__pycache__/\n"})
    workdir.files_to_send(Job(["true"], workdir=project), 1 << 30)
    assert (
        capfd.readouterr().err == "tacho: not sent, since git ignores them: data/, raw/, src/cache/, .env\n"
    )
