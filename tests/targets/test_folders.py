"""Each run on another machine has the files that were submitted with it, and outputs of its own."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.helpers import needs
from tests.helpers.command import until
from tests.rigs import docker, release
from tests.rigs.portable import SYSTEM_PYTHON

USER = 4321
# It reads its setting late, overwrites one output in place and appends to another.
TRAIN = """\
import os, signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
os.makedirs("out", exist_ok=True)
if "wait" in sys.argv:
    print("ready", flush=True)
    signal.sigtimedwait([signal.SIGUSR1], 300)
from settings import lr
open("out/model", "w").write(lr)
open("out/log", "a").write(lr + " ")
print(lr)
"""


@pytest.fixture
def train(tacho, project):
    (project / "train.py").write_text(TRAIN)
    (project / ".gitignore").write_text("out/\n")
    (project / "job.yaml").write_text("outputs: [out]")

    def arguments(lr, site_flags, *words):
        (project / "settings.py").write_text(f"lr = '{lr}'")
        return ["run", "-f", "job.yaml", *site_flags, "--name", lr, "--", SYSTEM_PYTHON, "train.py", *words]

    return arguments


def started(tacho, arguments, **options):
    run = tacho.start(*arguments, **options)
    assert run.stdout.readline() == "ready\n", run.stderr.read()
    return run


def finish(run):
    run.send_signal(signal.SIGUSR1)
    said, complaints = run.communicate(timeout=90)
    assert run.returncode == 0, complaints
    return said


def fetched(tacho, name):
    done = tacho("fetch", name)
    assert done.returncode == 0, done.stderr
    return [(tacho.folder / "out" / file).read_text() for file in ("model", "log")]


@pytest.mark.parametrize("site", ["ssh", "ssh_docker", "gce"], indirect=True)
def test_queued_runs_keep_their_code_and_outputs_and_resume_in_turn(tacho, site, train):
    flags = [*site.flags, "--gpus", "1", "--wait", "5m"]
    first = started(tacho, train("0.1", flags, "wait"))
    second = tacho.start(*train("0.9", flags))
    assert any("0.1" in line for line in second.stderr)  # which it waits for
    (tacho.folder / "settings.py").write_text("lr = 'never submitted'")
    assert finish(first) == "0.1\n"
    assert (second.stdout.read(), second.wait()) == ("0.9\n", 0), second.stderr.read()
    assert fetched(tacho, "0.1") == ["0.1", "0.1 "]
    assert fetched(tacho, "0.9") == ["0.9", "0.1 0.9 "]


@pytest.mark.parametrize("site", ["ssh", "ssh_docker"], indirect=True)
def test_runs_at_the_same_time_are_apart_and_a_later_one_resumes_from_the_last(tacho, site, train):
    assert tacho(*train("0.0", site.flags)).returncode == 0
    first = started(tacho, train("0.1", site.flags, "wait"))
    second = started(tacho, train("0.2", site.flags, "wait"))
    assert [finish(first), finish(second)] == ["0.1\n", "0.2\n"]
    assert tacho(*train("0.3", site.flags)).stdout == "0.3\n"
    assert (tacho.folder / "out/log").read_text() == "0.0 0.2 0.3 "
    assert fetched(tacho, "0.1") == ["0.1", "0.0 0.1 "]
    assert fetched(tacho, "0.2") == ["0.2", "0.0 0.2 "]
    assert len(list(tacho.other_homes[0].glob("work/*/"))) == 1


def test_a_queued_run_is_untouched_by_later_launches_and_has_no_outputs_yet(tacho, ssh_site, train):
    flags = [*ssh_site.flags, "--gpus", "1", "--wait", "5m", "--detach"]
    assert tacho.run(["sleep", "300"], *flags, "--name", "holder").returncode == 0
    assert tacho(*train("0.1", flags)).returncode == 0
    assert tacho(*train("0.9", ssh_site.flags)).stdout == "0.9\n"
    assert "wrote no output" in tacho("fetch", "0.1").stderr
    tacho("stop", "holder")
    assert tacho("logs", "-f", "0.1").stdout == "0.1\n"
    assert fetched(tacho, "0.1") == ["0.1", "0.9 0.1 "]


def test_runs_of_the_release_keep_their_folder_and_outputs(tacho, ssh_site, train, tmp_path_factory):
    as_release = release.unpack(tmp_path_factory.mktemp("release"))
    old = started(tacho, train("0.1", ssh_site.flags, "wait"), within=as_release)
    assert tacho(*train("0.2", ssh_site.flags)).stdout == "0.2\n"
    assert finish(old) == "0.1\n"
    assert tacho(*train("0.3", ssh_site.flags)).stdout == "0.3\n"
    assert fetched(tacho, "0.1") == ["0.1", "0.1 "]


def test_removing_the_last_run_leaves_only_what_the_user_cannot_send_again(tacho, ssh_site, train):
    hosted = tacho.other_homes[0]
    assert tacho(*train("0.1", ssh_site.flags)).returncode == 0
    assert "not sent, since git ignores them: out/" in tacho(*train("0.2", ssh_site.flags)).stderr
    assert "stays" not in tacho("rm", "0.1").stderr
    assert not list(hosted.glob("saved/*")) and list(hosted.glob("work/*/train.py"))
    (folder,) = hosted.glob("work/*/")
    assert f"in {folder}. Delete" in tacho("rm", "0.2").stderr
    assert [path.name for path in folder.iterdir()] == ["out"] and not list(hosted.glob("sent/*"))

    (tacho.folder / ".gitignore").unlink()  # so the outputs that were fetched would be sent
    assert tacho(*train("0.3", ssh_site.flags)).returncode == 0
    assert (tacho.folder / "out/log").read_text() == "0.1 0.2 0.3 "
    assert "stays" not in tacho("rm", "0.3").stderr and not list(hosted.glob("work/*"))


@pytest.fixture
def as_a_user(machines, engine, tacho, project):
    """The flags for a machine whose login is not root, but may use Docker. Also its home."""
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        os.chown(home, USER, USER)
        os.link(engine.folder / "socket", home / "docker")
        machine = machines(env={"TACHO_HOME": home, "HOME": home, "DOCKER_HOST": f"unix://{home}/docker"})
        group = (home / "docker").stat().st_gid
        (machine.folder / "bin/python3").unlink()
        (machine.folder / "bin/python3").write_text(
            f"#!/bin/sh\ncd; PATH=/usr/bin:/bin exec {needs.program('setpriv')} --reuid {USER} "
            f'--regid {USER} --groups {group} {SYSTEM_PYTHON} "$@"\n'
        )
        (machine.folder / "bin/python3").chmod(0o755)
        yield ["--target", machine.introduce(tacho), "--image", docker.IMAGE], home / "hosted"
        until(lambda: not docker.has_monitor(home / "hosted"))


PRIVATE = """\
import os, signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
os.umask(0o077)
def save(step):
    os.makedirs(f"out/{step}")
    open(f"out/{step}/model", "w").write(step)
save("early")
os.symlink("/etc/passwd", "link")
print("ready", flush=True)
signal.sigtimedwait([signal.SIGUSR1], 300)
save("late")
os.mkdir("undeclared")
open("undeclared/file", "w")
"""


def can_delete(folder):
    return subprocess.run(["rm", "-r", folder], user=USER, group=USER, extra_groups=[]).returncode == 0


@pytest.mark.parametrize("launcher", ["today", "release"])
def test_a_root_images_private_files_are_fetched_and_can_be_deleted(
    tacho, as_a_user, launcher, tmp_path_factory
):
    flags, hosted = as_a_user
    (tacho.folder / "job.yaml").write_text(json.dumps({"outputs": ["out"]}))
    within = release.unpack(tmp_path_factory.mktemp("release")) if launcher == "release" else ()
    run = started(tacho, ["run", "-f", "job.yaml", *flags, "--", SYSTEM_PYTHON, "-c", PRIVATE], within=within)
    done = tacho("fetch")
    assert (tacho.folder / "out/early/model").read_text() == "early", done.stderr
    finish(run)
    if launcher == "release":
        assert tacho("fetch").returncode == 0
    assert (tacho.folder / "out/late/model").read_text() == "late"
    assert can_delete(hosted / "work") and Path("/etc/passwd").stat().st_uid == 0


def test_a_file_that_cannot_be_read_blocks_no_other(tacho, as_a_user):
    (tacho.folder / "job.yaml").write_text(json.dumps({"outputs": ["out"]}))
    job = "mkdir out; touch out/a out/b out/c; chmod 0 out/b"
    done = tacho.run(["sh", "-c", job], "-f", "job.yaml", *as_a_user[0][:2])
    assert done.returncode == 0 and "'out/b' could not be fetched" in done.stderr
    assert sorted(os.listdir(tacho.folder / "out")) == ["a", "c"]
    shutil.rmtree(tacho.folder / "out")
    assert tacho("fetch").returncode == 1 and len(os.listdir(tacho.folder / "out")) == 2
