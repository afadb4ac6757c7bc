"""The machine misbehaves, or the job strains it."""

import json
import os
import signal
import subprocess
import sys
import tempfile

import pytest

from tachograph.record.tables import Process
from tests.helpers import jobs, needs
from tests.helpers.command import TACHO, python, until
from tests.rigs import confinement
from tests.rigs.portable import SYSTEM_PYTHON


def test_a_read_only_store_costs_one_warning_and_can_still_be_read(tacho):
    needs.root()
    tacho.run(python("import time; time.sleep(0.3); raise KeyError"), "--name", "old")
    mount = 'mount --bind -o ro "$TACHO_HOME" "$TACHO_HOME" && exec "$@"'
    read_only = ["unshare", "--mount", "sh", "-c", mount, "-"]
    done = tacho.run(["sh", "-c", "echo out; exit 4"], within=read_only)
    assert (done.returncode, done.stdout, done.stderr.count("cannot write the record")) == (4, "out\n", 1)
    assert "KeyError" in tacho("why", "old", within=read_only).stdout
    assert tacho("report", "old", "-o", "old.html", within=read_only).returncode == 0
    refused = tacho("rm", "old", within=read_only)
    assert refused.returncode == 1 and "Read-only" in refused.stderr and "Traceback" not in refused.stderr


def test_a_store_that_is_full_from_the_start_costs_one_warning_and_leaves_no_broken_run(tacho, confine):
    script = f"""
        export TACHO_HOME=$SCRATCH/home
        cat /dev/zero > $SCRATCH/filler 2> /dev/null
        "$@"; echo $?
        rm $SCRATCH/filler; {TACHO} ls --json
    """
    done = tacho.run(["sh", "-c", "exit 4"], within=[*confine(scratch="1Mi"), "sh", "-c", script, "-"])
    assert done.stdout.split() == ["4", "[]"]
    assert done.stderr.count("cannot write the record") == 1 and "skipped" not in done.stderr


def test_a_clock_that_jumps_changes_no_time_and_no_order(tacho):
    clock = tacho.folder / "clock"
    settings = {"TIMESTAMP_FILE": str(clock), "DONT_FAKE_MONOTONIC": "1"}
    tacho.env |= {f"FAKETIME_{name}": value for name, value in settings.items()}
    tacho.env |= {"LD_PRELOAD": str(needs.rig("libfaketime.so")), "NO_FAKE_STAT": "1"}

    def set_clock(offset):
        clock.with_suffix(".new").write_text(offset)
        clock.with_suffix(".new").replace(clock)

    set_clock("+100d")
    process = tacho.start(
        "run", "--no-heap", *jobs.WAITS_FOR_A_LINE, env=tacho.env | {"FAKETIME_NO_CACHE": "1"}
    )
    for offset in ("+400d", "-400d"):
        tacho.sampled(len(list(until(tacho.recordings)[0].samples)) + 2)
        set_clock(offset)
        assert tacho.why()["cause"] == "running"
    process.communicate("\n")
    verdict, times = tacho.why(), [sample.time for sample in tacho.recordings()[0].samples]
    assert (verdict["cause"], verdict["findings"]) == ("ok", [])
    assert times == sorted(times) and max(times[-1], verdict["duration"]) < 300
    tacho.run(["true"], "--no-heap", "--name", "later")
    later, earlier = json.loads(tacho("ls", "--json").stdout)
    assert later["name"] == tacho.why()["name"] == "later"
    assert earlier["started_at"] - later["started_at"] == pytest.approx(500 * 86400, abs=300)


def test_a_reused_pid_is_another_process_and_a_strangers_is_not_the_jobs(tacho):
    needs.root()
    done = subprocess.run(
        [
            *confinement.OWN_PIDS,
            "--kill-child",
            sys.executable,
            "-m",
            "tests.faults.reusing_pids",
            tacho.folder,
        ],
        cwd=needs.ROOT,
        capture_output=True,
        text=True,
        timeout=100,
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == {
        "names_of_pid_500": ["sleep", "tail"],
        "strangers": [],
        "outlived": True,
    }


def test_a_thousand_processes(tacho):
    script = 'for _ in $(seq 1000); do sleep 200 & pids="$pids $!"; done; read line; kill $pids; wait'
    process = tacho.start("run", "sh", "-c", script)

    def sampled():
        last = until(tacho.recordings)[0].samples.last()
        return len(last.rows(Process)) if last else 0

    until(lambda: sampled() == 1001, 120)
    process.communicate("\n")
    assert process.returncode == 0
    assert len({each.pid for each in tacho.recordings()[0].processes.values()}) > 1000
    assert tacho.why()["cause"] == "ok"


def test_a_flood_of_bytes_that_are_no_text_hides_neither_the_error_nor_itself(tacho):
    job = python("""
        import os, random
        os.dup2(1, 2)
        noise = random.Random(0).randbytes(1 << 20)
        for block in [noise] * 40 + [noise.translate(None, b"\\r\\n")] * 20:
            os.write(1, block)
        os.write(2, b"\\xff\\x00\\x1b[2J\\n")
        open("/dev/full", "wb", buffering=0).write(b"x")
    """)
    direct, recorded = (
        subprocess.run(
            ["sh", "-c", '"$@" | cksum', "-", *before, *job], env=tacho.env, capture_output=True, timeout=100
        )
        for before in ([], [TACHO, "run", "--"])
    )
    assert recorded.stdout == direct.stdout
    assert tacho.why()["cause"] == "disk_full"


@pytest.mark.parametrize("locale", ["C.UTF-8", "C"])
def test_paths_that_are_not_ascii_or_not_even_text(tacho, locale):
    confinement.need_v1()
    folder = tacho.folder / os.fsdecode("dé 数据".encode() + b"\xff")
    folder.mkdir()
    (folder / "é.py").write_text('kept = [b"x" * (1 << 20) for _ in range(200)]  # 注', encoding="utf-8")
    tacho.env |= {"LC_ALL": locale, "PYTHONUTF8": "0", "TACHO_HOME": str(folder / "hôme")}
    options = {"cwd": folder, "errors": "replace"}
    ran = tacho.run([sys.executable, "é.py", os.fsdecode(b"\xfd")], "--memory", "60Mi", **options)
    assert ran.returncode == 137 and "cannot read" not in ran.stderr
    [culprit] = tacho.why()["culprits"]
    assert (culprit["file"], culprit["source"][-1]) == (str(folder / "é.py"), "注")
    for words in ("why", "ls", "profile", "profile -o é.pb.gz", "report -o é.html"):
        done = tacho(*words.split(), **options)
        assert done.returncode == 0, done.stderr


def test_an_unprivileged_user_gets_the_cause_and_the_line_without_the_kernel_log(confine, portable_tacho):
    as_nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "--inh-caps=-all"]
    command = [*as_nobody, needs.program(SYSTEM_PYTHON), "-m", "tachograph"]
    with tempfile.TemporaryDirectory() as home:
        os.chown(home, 65534, 65534)
        env = {"PYTHONPATH": str(portable_tacho), "TACHO_HOME": home, "TMPDIR": home, "PATH": "/usr/bin:/bin"}
        options = {"env": env, "cwd": home, "capture_output": True, "text": True, "timeout": 100}
        job = [SYSTEM_PYTHON, *jobs.leak(mib=4)[1:]]
        ran = subprocess.run([*confine(memory="150Mi"), *command, "run", *job], **options)
        verdict = json.loads(subprocess.run([*command, "why", "--json"], **options).stdout)
    assert ran.returncode == 128 + signal.SIGKILL and "cannot" not in ran.stderr
    assert (verdict["cause"], [line["line"] for line in verdict["culprits"]]) == ("oom_kill", [5])
