"""A job whose output is a file keeps that file, and the recorder reads behind it."""

import os
import signal
import subprocess

from tachograph.record import output
from tachograph.record.events import Unobserved
from tests.helpers import needs
from tests.helpers.command import python, until

ECHOES = ["sh", "-c", "while read line; do echo $line; done"]


def say(tacho, process, line):
    process.stdin.write(f"{line}\n")
    process.stdin.flush()
    until(lambda: line in tacho("logs").stdout)


def test_the_log_has_only_what_the_job_added_and_the_verdict_reads_it(tacho):
    (tacho.folder / "log").write_text("an earlier run\n")
    with open(tacho.folder / "log", "a") as log:
        tacho.run(python("print('flushed at exit'); {}['key']"), stdout=log, stderr=log)
    kept = tacho("logs").stdout
    assert (tacho.folder / "log").read_text().startswith(f"an earlier run\n{kept}\nFailed")
    assert "flushed at exit" in kept
    assert "KeyError" in tacho.why()["evidence"]["error"]


def test_two_files_stay_two_streams(tacho):
    with open(tacho.folder / "out", "w") as out, open(tacho.folder / "err", "w") as err:
        tacho.run(["sh", "-c", "echo one; echo two >&2"], stdout=out, stderr=err)
    kept = tacho("logs")
    assert (kept.stdout, kept.stderr) == ("one\n", "two\n")


def test_our_own_warnings_are_not_the_jobs_output(tacho):
    with open(tacho.folder / "log", "w") as log:
        process = tacho.start("run", *ECHOES, stdout=log, stderr=log)
    os.kill(tacho.started()["sampler"], signal.SIGKILL)
    until(lambda: "tacho: the sampler has died" in (tacho.folder / "log").read_text())
    process.communicate("tacho: is what the job says\n")
    assert tacho("logs").stdout == "tacho: is what the job says\n"


def test_a_file_that_is_truncated_is_read_on(tacho):
    for mode in ("a", "w"):  # without O_APPEND, the job's next write leaves a hole
        with open(tacho.folder / "log", mode) as log:
            process = tacho.start("run", *ECHOES, stdout=log)
        say(tacho, process, f"{mode}-before" * 2000)
        os.truncate(tacho.folder / "log", 0)
        say(tacho, process, "after")
        process.communicate("last\n")
        assert tacho("logs").stdout == f"{mode}-before" * 2000 + "\nafter\nlast\n"


def test_a_huge_file_is_logged_by_its_head_and_tail(tacho):
    job = python("import os; os.write(1, b'head\\n'); os.pwrite(1, b'tail\\n', 200 << 30)")
    with open(tacho.folder / "sparse", "w") as sparse:
        tacho.run(job, stdout=sparse)
    kept = tacho("logs")
    assert kept.stdout.startswith("head\n") and kept.stdout.endswith("tail\n")
    assert len(kept.stdout) < (output.HEAD_SEGMENTS + output.TAIL_SEGMENTS + 1) * output.SEGMENT_BYTES
    assert "was not kept" in kept.stderr


def test_a_file_that_another_process_writes_too_is_noted(tacho):
    def is_noted():
        return any("which lines of" in gap for gap in tacho.why()["unseen"])

    with open(tacho.folder / "log", "w") as log:
        tacho.run(["sh", "-c", "sleep 1 & echo one"], within=["sh", "-c", '"$@"; exit', "-"], stdout=log)
        assert not is_noted()
        with subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=log):
            tacho.run(["echo", "two"], stdout=log)
        assert is_noted()


def test_a_file_that_cannot_be_read_is_still_written(tacho):
    needs.root()
    with open(tacho.folder / "log", "w") as log:
        os.fchmod(log.fileno(), 0o200)
        without_rights = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"]
        assert tacho.run(["echo", "one"], within=without_rights, stdout=log).returncode == 0
    assert (tacho.folder / "log").read_text() == "one\n"
    assert any(
        "cannot be read" in getattr(it, "reason", "")
        for it in tacho.recordings()[0].events
        if isinstance(it, Unobserved)
    )
