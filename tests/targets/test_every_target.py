"""What a user does, and sees, is the same wherever the job runs."""

import json
import os
import signal
import textwrap

from tachograph.job.spec import DETAILED_VARIABLE
from tests.helpers.command import until
from tests.helpers.targets import AWKWARD, SERVER

# It paces itself by the sampler, which a busy machine may hold back.
LEAK = """\
import os, time
kept = []
def load():
    kept.append(b"x" * 2_000_000)
def recorded():
    samples = os.path.join(os.path.dirname(os.environ["TACHO_MARKS"]), "samples")
    return os.path.exists(samples) and os.path.getsize(samples)
deadline = time.monotonic() + 90
for step in range(200):
    before = recorded()
    while step % 20 == 0 and recorded() == before and time.monotonic() < deadline:
        time.sleep(0.02)
    load()
    time.sleep(0.03)
"""


def script(tacho, site, code):
    (tacho.folder / "job.py").write_text(textwrap.dedent(code))
    return [site.python, "job.py"]


def containers_metrics(tacho):
    return {row["metric"] for row in tacho.rows() if row["scope"] == "container"}


def test_output_arguments_and_status_arrive_unchanged(tacho, site):
    code = """
        import json, os, sys
        print(json.dumps([sys.argv[1:], os.environ["ODD"], os.environ.get("%s")]), flush=True)
        os.write(1, bytes(range(256)))
        sys.stderr.write("to stderr\\n")
        sys.exit(7)
    """
    job = [*script(tacho, site, code % DETAILED_VARIABLE), *AWKWARD]
    done = tacho.run(job, *site.flags, "--env", "ODD=a=b $c 'd'", text=False)
    line, _, rest = done.stdout.partition(b"\n")
    assert done.returncode == 7, done.stderr
    assert (json.loads(line), rest) == ([AWKWARD, "a=b $c 'd'", None], bytes(range(256)))
    assert done.stderr.count(b"to stderr\n") >= 1 and b"Failed after" in done.stderr
    replay = tacho("logs", text=False)
    assert (replay.stdout, replay.stderr) == (done.stdout, b"to stderr\n")
    (row,) = json.loads(tacho("ls", "--json").stdout)
    assert (row["cause"], row["exit_code"], row["target"], row["command"]) == ("error", 7, site.target, job)
    assert tacho("rm", row["id"]).returncode == 0
    assert not [run for home in (tacho.home, *tacho.other_homes) for run in home.glob("runs/*")]


def test_an_oom_kill_has_its_cause_and_line(tacho, site):
    done = tacho.run(script(tacho, site, LEAK), *site.flags, "--memory", "192Mi")
    assert done.returncode == 137, done.stderr
    assert "out of memory" in done.stderr and "job.py:4 in load" in done.stderr
    verdict = tacho.why()
    culprit = verdict["culprits"][0]
    assert (verdict["cause"], verdict["peak"]["memory_limit"]) == ("oom_kill", 192 << 20)
    assert (culprit["line"], culprit["source"]) == (4, 'kept.append(b"x" * 2_000_000)')
    own = str(tacho.folder / "job.py")
    assert culprit["file"] == culprit["stack"][0]["file"] == own and f" {own}:4 in load" in done.stderr
    assert len(containers_metrics(tacho)) == 5


def test_a_job_file_with_setup_outputs_limits_and_the_detailed_switch(tacho, site):
    code = """
        import os, signal
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
        os.makedirs("results/deep")
        open("results/deep/model", "w").write(os.environ["FROM_SETUP"] + os.environ["RATE"])
        print(os.environ["%s"], os.statvfs("/dev/shm").f_blocks * 4096, flush=True)
        signal.sigtimedwait([signal.SIGUSR1], 300)
    """
    (tacho.folder / "job.yaml").write_text(
        f"command: {json.dumps(script(tacho, site, code % DETAILED_VARIABLE))}\n"
        "setup: export FROM_SETUP=rate=\n"
        "env: {RATE: 1e-4}\n"
        "outputs: [results]\n"
        "resources: {memory: 256Mi, cpus: 1.5, shm: 32Mi}\n"
        "plugins: {collectResourcesDetailed: true}\n"
    )
    run = tacho.start("run", "-f", "job.yaml", *site.flags)
    assert run.stdout.readline() == f"true {32 << 20}\n"
    until(lambda: len(containers_metrics(tacho)) == 22, 90)
    run.send_signal(signal.SIGUSR1)
    rest, said = run.communicate(timeout=90)
    assert (run.returncode, rest) == (0, ""), said
    assert (tacho.folder / "results/deep/model").read_text() == "rate=1e-4"
    assert tacho.values("cgroup_cpu_quota_cpus")[-1] == 1.5


def test_a_detached_job_is_followed_profiled_and_stopped(tacho, site):
    started = tacho.run(script(tacho, site, SERVER), *site.flags, "--detach", "--name", "server")
    assert started.returncode == 0, started.stderr
    follower = tacho.start("logs", "-f", "server")
    assert follower.stdout.readline() == "ready\n"
    assert tacho.why(started.stdout.strip())["cause"] == "running"

    profile = tacho("profile", "server", "--json")
    assert profile.returncode == 0, profile.stderr
    held = json.loads(profile.stdout)
    assert (held["view"], held["lines"][0]["source"]) == ("now", 'table = b"x" * 40_000_000')
    watched = tacho("profile", "server", "--duration", "300ms", "--leaks", "--json")
    assert json.loads(watched.stdout)["view"] == "leaks", watched.stderr
    until(lambda: "job.py:6 in idle" in tacho("profile", "server", "--time").stdout, 60)
    assert "job.py:6 in idle" in tacho("stacks", "server").stdout
    assert "is running" in tacho("rm", "server").stderr

    assert "server stopped" in tacho("stop", "server").stderr
    assert follower.wait(30) == 0
    assert tacho.why()["cause"] == "stopped"
    assert tacho("report", "-o", "run.html").returncode == 0


def test_signals_to_tacho_reach_the_job(tacho, site):
    run = tacho.start("run", *site.flags, "--", *script(tacho, site, SERVER))
    assert run.stdout.readline() == "ready\n"
    run.send_signal(signal.SIGUSR1)
    assert run.stdout.readline() == "saving\n"
    run.terminate()
    assert (run.wait(30), run.stdout.read()) == (143, "")
    assert tacho.why()["cause"] == "signal"


def test_ctrl_c_reaches_the_whole_job(tacho, site):
    in_a_shell = ["sh", "-c", " ".join(script(tacho, site, SERVER)) + "; echo went on"]
    run = tacho.start("run", *site.flags, "--", *in_a_shell)
    assert run.stdout.readline() == "ready\n"
    os.killpg(run.pid, signal.SIGINT)
    assert (run.wait(60), run.stdout.read()) == (130, "")
    assert run.stderr.read().count("KeyboardInterrupt") >= 1
    assert site.target == "local" or tacho.why()["cause"] == "stopped"  # where only a terminal's is Ctrl-C


def test_a_command_that_does_not_exist(tacho, site):
    done = tacho.run(["no-such-program"], *site.flags)
    assert done.returncode == 125 and "no-such-program" in done.stderr
    (row,) = json.loads(tacho("ls", "--json").stdout)
    assert (row["cause"], row["target"]) == ("start_failed", site.target)


def test_a_gpu_share_is_held_for_as_long_as_the_job_runs(tacho, site):
    code = "import os, time; os.system('echo $CUDA_VISIBLE_DEVICES $TACHO_GPU_UUIDS'); time.sleep(300)"
    target = ["--target", site.target]
    run = tacho.start(
        "run", *site.flags, "--gpu-memory", "20Gi", "--name", "part", "--", site.python, "-c", code
    )
    number, given = run.stdout.readline().split()
    assert number == "0"

    def shares():
        gpus = json.loads(tacho("gpus", *target, "--json").stdout)
        return [(gpu["uuid"], share["name"], share["memory"]) for gpu in gpus for share in gpu["shares"]]

    assert shares() == [(given, "part", 20 << 30)]
    refused = tacho.run([site.python, "-c", "pass"], *site.flags, "--gpus", "1")
    assert refused.returncode == 125 and "part" in refused.stderr
    tacho("stop", "part")
    until(lambda: not shares())


def test_a_hang_is_reported_ended_and_retried(tacho, site):
    code = """
        import os, threading
        if os.environ["TACHO_ATTEMPT"] == "1":
            threading.Event().wait()
    """
    flags = "--stall-timeout", "6s", "--retries", "1", "--on-finding", "grep -c new_finding", "--tag", "night"
    done = tacho.run(script(tacho, site, code), *site.flags, *flags)
    assert done.returncode == 0, done.stderr
    last, first = json.loads(tacho("ls", "--json", "--tag", "night").stdout)
    assert (last["cause"], last["attempt"], first["cause"]) == ("ok", 2, "hang")
    verdict = tacho.why(first["id"])
    assert verdict["origin"]["line"] == 4 and verdict["provenance"]["python"]
    assert not any(
        "failed" in it.read_text() for home in tacho.other_homes for it in home.glob("launches/*.log")
    )
    logs = [home / "runs" / first["id"] / "on-finding.log" for home in (tacho.home, *tacho.other_homes)]
    until(lambda: any(it.exists() and it.read_text() == "1\n" for it in logs))
