"""Jobs on the real control plane, whose pods run on this host."""

import json
import random
import signal

from tachograph.record.events import JobStarted, PodPlaced
from tachograph.targets.kubernetes import status
from tests.helpers.kubernetes import MEETING
from tests.helpers.targets import AWKWARD, SERVER
from tests.rigs.control_plane import TIMEOUT_SECONDS, until

LASTING = SERVER.replace("sleep(90)", "sleep(280)")

HOARD = """\
import time
kept = b"x" * 90_000_000
print("full", flush=True)
time.sleep(280)
"""

# The second fails first, but is slow to leave. The first loses touch with it, and the third hangs.
RANKS = f"""{MEETING}\
import atexit
assert os.environ["PET_NODE_RANK"] == str(rank)
if rank == 0:
    server = socket.create_server(address)
    peers = [server.accept()[0] for _ in range(int(os.environ["PET_NNODES"]) - 1)]
    (second,) = [peer for peer in peers if peer.recv(1) == b"1"]
    for _ in range(2000):
        if not os.path.exists("go"):
            time.sleep(0.1)
    second.send(b"go")
    second.recv(1)
    raise RuntimeError("Connection closed by peer")
link = link_to_first()
link.send(b"%d" % rank)
link.recv(2)
if rank == 2:
    time.sleep(280)
atexit.register(lambda: (link.close(), time.sleep(0.5)))
raise ValueError("a bad batch")
"""


def ended(user):
    return all(map(status.has_ended, user.pods()))


def test_arguments_output_status_and_outputs_arrive_unchanged(user, node, tacho):
    code = """if True:
        import json, os, sys
        print(json.dumps([sys.argv[1:], os.environ["ODD"], os.environ["FROM_SETUP"]]), flush=True)
        os.write(1, bytes(range(256)))
        os.mkdir("results")
        open("results/model", "wb").write(open("link", "rb").read())
        sys.exit("to stderr")
    """
    weights = random.Random(0).randbytes(1_500_000)  # more than one object holds
    (user.project / "weights").write_bytes(weights)
    (user.project / "link").symlink_to("weights")
    words = [*AWKWARD, "$(RANK)", "$$"]
    keys = {"env": {"ODD": "$(HOME) $$ 'a'"}, "setup": "export FROM_SETUP=yes", "outputs": ["results"]}
    done = tacho(
        *user.job(code, command=["python3", "job.py", *words], **keys), "--on-exit", "cat > told", text=False
    )

    line, _, rest = done.stdout.partition(b"\n")
    assert done.returncode == 1, done.stderr
    assert (json.loads(line), rest) == ([words, "$(HOME) $$ 'a'", "yes"], bytes(range(256)))
    assert b"to stderr\n" in done.stderr and b"Failed after" in done.stderr
    assert (user.project / "results/model").read_bytes() == weights
    assert json.loads((user.project / "told").read_text())["exit_code"] == 1
    assert any(b"to stderr" in line for _, line in node.pod().logs["job"])
    assert "$(HOME)" not in json.dumps(user.pods())
    assert tacho("rm", "job").returncode == 0
    user.assert_nothing_is_left()


def test_a_live_job_is_looked_into_followed_through_an_outage_and_stopped(user, node, tacho, cluster):
    run = tacho.start(*user.job(LASTING))
    assert run.stdout.readline() == "ready\n"
    until(lambda: any(it.first(JobStarted) for it in tacho.recordings()))  # its output may come first
    profile = tacho("profile", "job", "--json")
    assert json.loads(profile.stdout)["lines"][0]["source"] == 'table = b"x" * 40_000_000', profile.stderr
    assert "job.py:6 in idle" in tacho("stacks", "job").stdout
    until(lambda: "job.py:6 in idle" in tacho("profile", "job", "--time").stdout, TIMEOUT_SECONDS)

    with cluster.outage():
        assert any("trying again" in line for line in run.stderr)
    assert any("in touch again" in line for line in run.stderr)
    run.send_signal(signal.SIGUSR1)
    assert run.stdout.readline() == "saving\n"

    assert "job stopped" in tacho("stop", "job").stderr
    assert (run.wait(TIMEOUT_SECONDS), run.stdout.read()) == (143, "")
    assert "`tacho stop` ended it" in run.stderr.read()
    user.assert_nothing_is_left()


def test_without_exec_the_right_is_named_and_stop_still_works(user, node, tacho):
    user.lose("pods/exec")
    run = tacho.start(*user.job(LASTING))
    assert run.stdout.readline() == "ready\n"
    assert '"pods/exec"' in tacho("stacks", "job").stderr
    assert "job stopped" in tacho("stop", "job").stderr
    run.wait(TIMEOUT_SECONDS)
    assert tacho.why()["cause"] == "stopped"
    user.assert_nothing_is_left()


def test_a_claim_gives_back_what_the_log_has_lost_and_the_outputs(user, node, tacho):
    code = "open('model', 'w').write('trained')\n" + HOARD
    job = user.job(code, outputs=["model"], kubernetes={"recordClaim": "records"})
    volume = {"accessModes": ["ReadWriteMany"], "storageClassName": user.namespace}
    stored = volume | {"capacity": {"storage": "1Gi"}, "hostPath": {"path": "/unused"}}
    asked = volume | {"resources": {"requests": {"storage": "1Gi"}}}
    user.cluster.api.create(
        "/api/v1/persistentvolumes", {"metadata": {"name": user.namespace}, "spec": stored}
    )
    user.cluster.api.create(
        f"{node.objects}/persistentvolumeclaims", {"metadata": {"name": "records"}, "spec": asked}
    )
    assert tacho(*job, "--detach", "--interval", "100ms").returncode == 0
    pod = node.pod()
    until(lambda: pod.logs["job"] and any("kept =" in it.read_text() for it in pod.root.rglob("heap.sites")))
    printed = len(pod.logs["tacho"])
    until(lambda: len(pod.logs["tacho"]) > printed + 5)
    pod.rotate_log()
    pod.oom_kill()
    until(lambda: ended(user))

    verdict = tacho.why()
    assert (verdict["cause"], verdict["exit_code"], verdict["holders"][0]["line"]) == ("oom_kill", 137, 3)
    assert not [gap for gap in verdict["unseen"] if "record" in gap]
    assert tacho("logs").stdout == "full\n"
    assert tacho("fetch").returncode == 0 and (user.project / "model").read_text() == "trained"
    until(lambda: len(user.pods()) == 1)


def test_the_rank_that_failed_first_is_blamed_and_one_that_hangs_is_ended(user, node, tacho):
    run = tacho.start(*user.job(RANKS, nodes=3, kubernetes={"teardownSeconds": 0}))
    *failing, _ = pods = [node.pod(rank) for rank in range(3)]
    until(lambda: all(pod.logs["tacho"] for pod in pods))  # so each sidecar is listening
    # Neither's sidecar may end the other before it has failed by itself.
    for pod in failing:
        pod.sidecar.send_signal(signal.SIGSTOP)
    until(lambda: list(pods[0].root.glob("work/[!.]*")))[0].joinpath("go").touch()
    for pod in failing:
        pod.main.wait(TIMEOUT_SECONDS)
    for pod in failing:
        pod.sidecar.send_signal(signal.SIGCONT)
    assert run.wait(TIMEOUT_SECONDS) == 1, run.stderr.read()
    verdict = tacho.why()
    assert (verdict["cause"], verdict["rank"]) == ("error", 1)
    assert verdict["evidence"]["error"] == "ValueError: a bad batch"
    assert verdict["evidence"]["node"].startswith(
        f"Rank 1 on {node.name} (pod {node.pod(1).name}) failed first"
    )
    assert "1 lost touch or timed out, 1 had to be ended" in verdict["evidence"]["node"]
    assert len(tacho.recordings()) == 3 and tacho.recordings()[0].first(PodPlaced)


def test_a_rank_that_has_no_room_is_withdrawn_when_another_fails(user, node, tacho):
    quotas = f"{node.objects}/resourcequotas"
    user.cluster.api.create(quotas, {"metadata": {"name": "one"}, "spec": {"hard": {"count/pods": "1"}}})
    until(lambda: user.cluster.api.get(f"{quotas}/one")["status"])
    done = tacho(*user.job("raise SystemExit(3)", nodes=2))
    assert done.returncode == 3 and "withdrawn" in done.stderr and "record" not in done.stderr, done.stderr
    user.assert_nothing_is_left()


def test_an_eviction_is_told_as_one(user, node, tacho):
    run = tacho.start(*user.job(LASTING))
    assert run.stdout.readline() == "ready\n"
    name = node.pod().name
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    user.cluster.api.create(f"{node.objects}/pods/{name}/eviction", eviction)
    run.wait(TIMEOUT_SECONDS)
    verdict = tacho.why()
    assert (verdict["cause"], verdict["killer"]) == ("evicted", "Kubernetes")
    assert "as when a node is drained" in verdict["summary"]


def test_a_command_that_does_not_exist_leaves_nothing_behind(user, node, tacho):
    done = tacho(*user.job(command=["no-such-program"]), "--detach", "--wait", "100s")
    assert done.returncode == 125 and "no-such-program" in done.stderr
    assert tacho.why()["cause"] == "start_failed"
    user.assert_nothing_is_left()


def test_a_hang_of_two_nodes_is_reported_ended_and_retried(user, node, tacho):
    code = "import os, threading\nif os.environ['TACHO_ATTEMPT'] == '1':\n    threading.Event().wait()"
    keys = {"stallTimeout": "6s", "retries": 1, "onFinding": "cat >> told", "tags": ["night"]}
    keys["kubernetes"] = {"teardownSeconds": 3600}  # which a node that has stalled too does not wait for
    done = tacho(*user.job(code, nodes=2, **keys), timeout=250)
    assert done.returncode == 0, done.stderr
    assert [it["cause"] for it in json.loads(tacho("ls", "--json", "--tag", "night").stdout)] == [
        "ok",
        "hang",
    ]
    assert (user.project / "told").read_text().count('"new_finding"') == 1
