"""With the real clients, in a network that has only loopback, since they call out."""

import json
import struct
import subprocess

import pytest

from tachograph.common.units import GIB
from tachograph.record.events import JobExited
from tests.helpers.command import TACHO, python
from tests.helpers.records import Record
from tests.rigs.network import loopback_only


@pytest.fixture
def offline(tacho):
    """Runs Python beside a failed run whose memory was full for one sample in 2,500."""
    record = Record(tacho.home / "runs" / "made")
    for time in range(2500):
        record.sample(time, cgroup={"memory_current": (16 if time == 1234 else 4) * GIB})
    record.prints(2499, "ValueError: bad batch\n")
    record.add(JobExited(time=2500, status=1))
    tacho.env = {
        name: value for name, value in tacho.env.items() if not name.startswith(("MLFLOW_", "WANDB_"))
    }
    tacho.env |= {
        "HOME": str(tacho.folder),
        "MLFLOW_TRACKING_URI": (tacho.folder / "mlruns").as_uri(),
        "MLFLOW_ALLOW_FILE_STORE": "true",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "WANDB_MODE": "offline",
        "WANDB__SERVICE_WAIT": "100",
        "WANDB_ERROR_REPORTING": "false",
    }
    with loopback_only():
        yield lambda code, **options: subprocess.check_output(
            python(code), env=tacho.env, cwd=tacho.folder, text=True, **options
        )


def test_mlflow(tacho, offline):
    found = offline(f"""
        import json, subprocess, mlflow
        from tachograph import TachoError
        from tachograph.export.trackers import to_mlflow
        from tachograph.record import store

        client, run = mlflow.MlflowClient(), store.find(None)
        run_id = client.create_run(client.create_experiment("theirs")).info.run_id
        client.log_metric(run_id, "loss", 0.5)
        client.set_terminated(run_id, "KILLED")
        subprocess.run([{TACHO!r}, "export", "--format", "mlflow", "--to", run_id], check=True)
        said = [to_mlflow(run, run.recordings(), run_id)]
        try:
            to_mlflow(run, run.recordings(), "0" * 32)
        except TachoError as error:
            said.append(str(error))
        theirs = client.get_run(run_id)
        history = client.get_metric_history(run_id, "tacho/cgroup_memory_percent")
        history = [(each.step, each.timestamp, each.value) for each in history]
        verdict = mlflow.artifacts.load_dict(theirs.info.artifact_uri + "/tacho/verdict.json")
        print(json.dumps([theirs.info.status, theirs.data.metrics, theirs.data.tags, history, verdict, said]))
    """)
    status, metrics, tags, history, verdict, said = json.loads(found)
    assert (status, metrics["loss"], metrics["tacho/cgroup_oom_kill"]) == ("KILLED", 0.5, 0)
    assert tags["tacho.cause"] == "error" and verdict == tacho.why()
    assert [1234, 1_700_001_234_000, 100] in history and 1000 <= len(history) < 1100
    assert "already has" in said[0] and "not found" in said[1]


def test_wandb(tacho, offline):
    done = tacho("export", "--format", "wandb", "--to", "team/vision/abc123")
    assert done.returncode == 0 and "wandb sync --append" in done.stderr, done.stderr
    (log,) = tacho.folder.glob("wandb/offline-run-*/*.wandb")
    code = """
        import json, sys
        from google.protobuf.json_format import MessageToDict
        from wandb.proto.wandb_internal_pb2 import Record
        print(json.dumps([MessageToDict(Record.FromString(bytes.fromhex(line))) for line in sys.stdin]))
    """
    records = json.loads(offline(code, input="\n".join(entry.hex() for entry in entries(log.read_bytes()))))

    def of_kind(kind):
        return [record[kind] for record in records if kind in record]

    def as_dict(items):
        return {
            item.get("key") or ".".join(item["nestedKey"]): json.loads(item["valueJson"]) for item in items
        }

    assert [of_kind("run")[0][key] for key in ("entity", "project", "runId")] == ["team", "vision", "abc123"]
    history = [as_dict(row["item"]) for row in of_kind("history")]
    assert [row["tacho/seconds"] for row in history if row.get("tacho/cgroup_memory_percent") == 100] == [
        1234
    ]
    summary = as_dict(item for each in of_kind("summary") for item in each["update"])
    assert (summary["tacho/cause"], summary["tacho/exit_code"]) == ("error", 1)
    assert not of_kind("stats") and not of_kind("files") and not of_kind("environment")


def entries(log):
    """W&B keeps an offline run as a LevelDB log, after a header of its own."""
    at, entry = 7, b""
    while at < len(log):
        size, kind = struct.unpack_from("<4xHB", log, at)
        entry += log[at + 7 : at + 7 + size]
        at += 7 + size
        at += left if (left := -at % 32768) < 7 else 0
        if kind in (1, 4):  # whole, or the last part
            yield entry
            entry = b""


def test_a_live_run_is_not_sent(tacho, offline):
    tacho.start("run", "--", *python("import time; time.sleep(100)"))
    tacho.sampled()
    done = tacho("export", "--format", "wandb", "--to", "abc123")
    assert done.returncode == 1 and "still running" in done.stderr
