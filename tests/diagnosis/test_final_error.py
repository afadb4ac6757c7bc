"""Real jobs. An error that the job printed and recovered from is not its cause."""

import os
import signal
import subprocess
import sys
import time

import pytest

from tachograph.record.tables import Disk
from tachograph.recorder.output.channel import open_channels
from tests.helpers.command import python, until
from tests.helpers.steady_jobs import once_seen
from tests.rigs.network import loopback_only

OOM = "RuntimeError('CUDA out of memory. Tried to allocate 2.00 GiB')"
NO_SPACE = "OSError(28, 'No space left on device')"


def caught(error):
    """It goes on once that has been read, so that a pause after it is as long in the record."""
    return (
        f"import fcntl, sys, termios, time, traceback\ndef step():\n  try: raise {error}\n"
        "  except Exception: traceback.print_exc()\nstep()\n"
        "while any(fcntl.ioctl(2, termios.FIONREAD, bytes(4))): time.sleep(0.01)\n"
    )


ENDINGS = {
    "uncaught": (f"print('step 1'); raise {OOM}", "cuda_oom"),
    "wrapped": (f"raise ValueError('step failed') from {OOM}", "cuda_oom"),
    "noise after": (
        f"import atexit, sys; atexit.register(print, 'Warning: leak', file=sys.stderr); raise {OOM}",
        "cuda_oom",
    ),
    "goodbye after": (
        f"import atexit, time; atexit.register(lambda: time.sleep(0.3) or print('All done')); raise {OOM}",
        "cuda_oom",
    ),
    "logged, then gave up": (caught(OOM) + "sys.exit(2)", "cuda_oom"),
    "really full": ("open('/dev/full', 'wb', buffering=0).write(b'x')", "disk_full"),
    "out of descriptors": (
        "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (50, 50))\n"
        "kept = [open('/dev/null') for _ in range(99)]",
        "fd_limit",
    ),
    "then succeeded": (caught(OOM), "ok"),
    "then another error": (caught(OOM) + "raise KeyError('label')", "error"),
    "then more steps": (caught(NO_SPACE) + "time.sleep(0.3); print('step 2'); sys.exit(1)", "error"),
    "said it recovered": (caught(OOM) + "time.sleep(0.1); print('retrying'); sys.exit(1)", "error"),
    "then silent work": (caught(OOM) + "time.sleep(3); sys.exit(1)", "error"),
    "then steps and a time-out": (
        caught(OOM) + "time.sleep(0.3); print('step 2', flush=True); time.sleep(0.2); raise TimeoutError",
        "error",
    ),
    "a bug in the handler": (f"try: raise {OOM}\nexcept RuntimeError: undefined", "error"),
    "only in the source line": ("assert len('CUDA out of memory') == 0", "error"),
    "merely printed": ("print('CUDA out of memory'); print('step 1'); raise SystemExit(1)", "error"),
    "thread refused, but by no pids limit": ('raise RuntimeError("can\'t start new thread")', "error"),
    "137 by choice": ("raise SystemExit(137)", "error"),
    "139 by choice": ("raise SystemExit(139)", "error"),
}


@pytest.mark.parametrize("stderr", [subprocess.PIPE, subprocess.STDOUT], ids=["apart", "merged"])
@pytest.mark.parametrize("name", ENDINGS)
def test_the_cause_is_the_error_that_it_ended_on(tacho, name, stderr):
    code, cause = ENDINGS[name]
    (tacho.folder / "job.py").write_text(code)
    assert tacho.verdict_of([sys.executable, "job.py"], stderr=stderr)["cause"] == cause


def test_a_stream_that_is_read_late_is_dated_by_when_it_was_first_seen_waiting():
    out, err = open_channels([1, 2], keep_apart=True)
    for channel in (out, err):
        os.write(channel.job_end, b"an error\n")
    err.receive()
    time.sleep(0.05)
    assert out.receive() == b"an error\n"
    assert out.arrived_at == err.arrived_at
    for channel in (out, err):
        channel.close()
        os.close(channel.job_end)


def test_a_scripts_closing_lines_are_no_recovery(tacho):
    script = '"$@"; code=$?; sleep 0.3; echo "Done at $(date)"; exit $code'
    assert tacho.verdict_of(["sh", "-c", script, "-", *python(f"raise {OOM}")])["cause"] == "cuda_oom"


SEGFAULT = "import ctypes; input(); ctypes.string_at(0)"


def test_a_crash_under_a_shell_is_a_crash(tacho):
    once_seen(tacho, ["bash", "-c", '"$@"; exit $?', "-", *python(SEGFAULT)], processes=2)
    verdict = tacho.why()
    assert (verdict["cause"], verdict["exit_code"], verdict["victim"]["name"][:6]) == ("crash", 139, "python")


@pytest.mark.parametrize(("check", "cause"), [(True, "crash"), (False, "error")])
def test_a_workers_crash_is_the_cause_only_if_it_failed_the_job(tacho, check, cause):
    job = python(
        f"import subprocess; subprocess.run({python(SEGFAULT)}, check={check}); raise KeyError('label')"
    )
    once_seen(tacho, job, processes=2)
    assert tacho.why()["cause"] == cause


def test_a_bus_error_from_a_shortened_file_is_not_shm(tacho):
    job = python(
        "import mmap; f = open('f', 'w+b'); f.truncate(9); m = mmap.mmap(f.fileno(), 0); f.truncate(0); m[0]"
    )
    assert tacho.verdict_of(job)["cause"] == "crash"


def test_a_bus_error_from_a_full_shm(tacho, confine):
    job = python("""
        import mmap
        file = open("/dev/shm/batch", "w+b")
        file.truncate(64 << 20)
        mmap.mmap(file.fileno(), 0).write(bytes(64 << 20))
    """)
    verdict = tacho.verdict_of(job, within=confine(shm="8Mi"))
    assert (verdict["cause"], verdict["exit_code"]) == ("shm_full", 135)
    assert verdict["suggested"]["shm"] > 8 << 20


FILL = "open(path, 'wb').write(bytes(9 << 20))"
WRITERS = {
    "refused beforehand": "numpy.save(path, numpy.ones(9 << 17))",
    "mapped": "numpy.memmap(path, mode='w+', shape=9 << 20)[:] = 1",
    "wrapped": f"try: {FILL}\nexcept OSError: raise RuntimeError('no checkpoint')",
    "logged": f"try: {FILL}\nexcept OSError: logging.exception('save'); sys.exit('bye')",
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_full_disk_however_it_is_told(tacho, confine, name):
    setup = "import logging, os, sys, numpy\npath = os.environ['SCRATCH'] + '/a'\ninput()\n"
    process = tacho.start("run", *python(setup + WRITERS[name]), within=confine(scratch="4Mi"))

    def has_read_the_disk():
        sample = until(tacho.recordings)[0].samples.last()
        return sample and 4 << 20 in [disk.total for disk in sample.rows(Disk).values()]

    until(has_read_the_disk)
    process.communicate("\n")
    assert tacho.why()["cause"] == "disk_full"


def test_the_sender_of_a_signal_is_named(tacho):
    timeout = tacho.start("run", "sleep", "200", within=["timeout", "200"])
    tacho.sampled()
    timeout.send_signal(signal.SIGALRM)  # its time is up
    timeout.communicate()
    verdict = tacho.why()
    assert (verdict["cause"], verdict["exit_code"]) == ("signal", 143)
    assert "timeout" in verdict["evidence"]["signal"]


@pytest.mark.parametrize(("seconds_left", "cause"), [(0, "time_limit"), (3600, "signal")])
def test_sigterm_at_slurms_deadline(tacho, seconds_left, cause):
    tacho.env["SLURM_JOB_END_TIME"] = str(int(time.time()) + seconds_left)
    process = tacho.start("run", "sleep", "200")
    tacho.sampled()
    os.killpg(process.pid, signal.SIGTERM)
    process.wait()
    assert tacho.why()["cause"] == cause


def test_a_limit_on_cpu_time(tacho):
    assert tacho.verdict_of(["bash", "-c", "ulimit -St 1 -c 0; while :; do :; done"])["cause"] == "time_limit"


def test_the_first_rank_to_fail_under_torchrun_gives_the_cause(tacho):
    (tacho.folder / "job.py").write_text(
        "import os, time\nwhile os.environ['RANK'] == '0' or not os.path.exists('go'):\n"
        f"    print('step', flush=True)\n    time.sleep(0.01)\nraise {OOM}\n"
    )
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    with loopback_only(), (tacho.folder / "output").open("w") as output:
        process = tacho.start("run", sys.executable, *launcher, "job.py", stdout=output)

    def roles():
        return {each.role for each in until(tacho.recordings)[0].processes.values()}

    until(lambda: {"rank 0", "rank 1"} <= roles(), 200)
    (tacho.folder / "go").touch()
    process.communicate()
    assert tacho.why()["cause"] == "cuda_oom"


def test_a_job_under_nohup_is_not_told_to_use_it(tacho):
    as_torchrun = """
        import os, signal, time
        signal.signal(signal.SIGHUP, signal.SIG_DFL)
        os.kill(os.getppid(), signal.SIGHUP)
        time.sleep(60)
    """
    verdict = tacho.verdict_of(python(as_torchrun), within=["nohup"])
    assert verdict["cause"] == "signal"
    assert verdict["advice"].startswith("It started with SIGHUP ignored")
