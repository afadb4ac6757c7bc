"""A share lasts exactly as long as its job, whatever is done to tacho or to the shared state."""

import json
import os

from tachograph.record.events import StartFailed
from tachograph.system import procfs
from tests.gpus.conftest import kill
from tests.helpers.command import until


def test_it_is_released_at_a_failed_start_and_at_exit_before_the_verdict(machine, driver):
    failed = machine.ask("--gpus", "1", command=["/no/such/program"])
    assert failed.returncode == 125 and not list(driver.shares.iterdir())
    assert not machine.tacho.recordings()[-1].first(StartFailed).no_room
    job = machine.hold("leaver", "--gpus", "1", "--on-exit", f"ls {driver.shares} > at-exit")
    job.tell("sleep 60 > /dev/null 2>&1 & echo $!")
    left_behind = int(job.process.stdout.readline())
    try:
        assert job.process.wait(60) == 0
        assert (machine.tacho.folder / "at-exit").read_text() == "" and machine.holders() == [[]]
    finally:
        kill(left_behind)


def test_it_outlives_tacho_and_not_the_job(machine, driver):
    job = machine.hold("orphan", "--gpus", "1")
    until(lambda: machine.gpus()[0]["shares"][0]["pid"] == job.pid)
    job.tell("""exec bash -c 'for fd in {3..30}; do eval "exec $fd<&-"; done; echo; exec sleep 60'""")
    job.process.stdout.readline()
    job.kill_tacho()
    try:
        assert machine.holders() == [["orphan"]]
    finally:
        kill(job.pid)
    assert machine.holders() == [[]] and not list(driver.shares.iterdir())


def test_the_job_holds_it_even_where_its_pid_means_nothing(machine, driver):
    job = machine.hold("contained", "--gpus", "1")
    job.kill_tacho()
    try:
        (path,) = driver.shares.iterdir()
        path.write_text(json.dumps(json.loads(path.read_text().splitlines()[-1]) | {"pid_namespace": 1}))
        assert machine.holders() == [["contained"]]
    finally:
        kill(job.pid)
    assert machine.holders() == [[]]


def entry_of_a_live_process(machine):
    job = machine.hold("gone", "--gpu-memory", "70Gi")
    (path,) = machine.driver.shares.iterdir()
    content = json.loads(path.read_text().splitlines()[-1])
    job.end()
    return path, content | {"processes": [[os.getpid(), procfs.stat_of(os.getpid()).start_ticks]]}


def test_a_reboot_or_a_reused_pid_keeps_nothing(machine):
    path, content = entry_of_a_live_process(machine)
    for change, holders in (
        ({}, ["gone"]),
        ({"boot_id": "an-earlier-boot"}, []),
        ({"processes": [[os.getpid(), 1]]}, []),
    ):
        path.write_text(json.dumps(content | change))
        assert machine.holders() == [holders]


def test_damage_and_planted_links_harm_nothing_and_block_nobody(machine, driver, tmp_path):
    _, content = entry_of_a_live_process(machine)
    portion = content["grant"]["gpus"][0]
    damaged = [b"", b"\xff\0" * 999, b"[" * 30_000, b"null", b"{}", json.dumps(content).encode()[:-9]]
    for change in (
        {"name": 7},
        {"arrived": "soon"},
        {"outside": {portion["uuid"]: "much"}},
        {"processes": [[10**30, 1]]},
        {"request": {"count": None}},
        {"grant": {"gpus": [portion | {"memory": -1}]}},
        {"grant": {"gpus": [portion | {"compute": "all"}]}},
    ):
        damaged.append(json.dumps(content | change).encode())
    precious = tmp_path / "precious"
    precious.write_text(json.dumps(content))
    for suffix in ("share", "fault"):
        for number, data in enumerate(damaged):
            (driver.shares / f"tacho-gpu-{number}.{suffix}").write_bytes(data)
        (driver.shares / f"tacho-gpu-link.{suffix}").symlink_to(precious)
        (driver.shares / f"tacho-gpu-folder.{suffix}").mkdir()
        os.mkfifo(driver.shares / f"tacho-gpu-fifo.{suffix}")
        with (driver.shares / f"tacho-gpu-huge.{suffix}").open("w") as huge:
            huge.truncate(1 << 36)
    assert machine.ask("--gpus", "1").returncode == 0
    assert json.loads(precious.read_text()) == content


def test_another_users_escape_codes_cannot_reach_the_terminal(machine):
    path, content = entry_of_a_live_process(machine)
    path.write_text(json.dumps(content | {"name": "a\x1b[2Jb"}))
    assert "a?[2Jb" in machine.ask("--gpus", "1").stderr and machine.holders() == [["a?[2Jb"]]


def test_a_live_share_mends_its_file(machine, driver):
    machine.hold("mender", "--gpus", "1", "--env", "TACHO_GPU_GRACE=200ms")
    for harm in (os.unlink, lambda path: path.write_text("garbage")):
        (path,) = until(lambda: len(found := list(driver.shares.iterdir())) == 1 and found)
        harm(path)
        until(lambda path=path: not path.exists() and machine.holders() == [["mender"]])


def test_a_folder_that_cannot_be_written_is_named(machine, tmp_path):
    (tmp_path / "file").touch()
    machine.tacho.env["TACHO_GPU_STATE"] = str(tmp_path / "file/shares")
    done = machine.ask("--gpus", "1")
    assert done.returncode == 125 and "TACHO_GPU_STATE" in done.stderr and "Traceback" not in done.stderr
