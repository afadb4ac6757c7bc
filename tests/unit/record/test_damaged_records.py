"""A damaged run gives a verdict or a clear error, never a traceback, and hides no other run."""

import json
import random
from contextlib import suppress

import pytest

from tachograph.common.errors import TachoError
from tachograph.dashboard.log import read_log
from tachograph.dashboard.processes import process_table
from tachograph.diagnosis.diagnose import diagnose
from tachograph.export import dataframes
from tachograph.profiling.html_page import to_json
from tachograph.record import machine, store
from tachograph.record.events import from_json
from tachograph.record.run import StoredRun
from tachograph.timeline.query import timeline
from tests.helpers import damage, stored
from tests.helpers.records import Record

RUN = "error-after-workers-kill"
OOM_RUN = "leak-in-workers"
ROUNDS = 48
COMMANDS = (
    "why",
    "logs",
    "stacks",
    "profile",
    "profile --since 0.3s",
    "export --all",
    "export --format perfetto",
)


def beside_a_sound_run(tacho, name):
    """Puts a stored run in the store, and returns its recorder's folder."""
    Record(tacho.home / "runs/sound").ends(1, 0)
    return next(stored.unpack(name, tacho.home / "runs").glob("recorders/*"))


@pytest.fixture
def recorder(tacho):
    return beside_a_sound_run(tacho, RUN)


@pytest.mark.parametrize("seed", range(ROUNDS))
def test_random_damage(tacho, cli, seed):
    name = (RUN, OOM_RUN)[seed // len(damage.KINDS) % 2]
    recorder = beside_a_sound_run(tacho, name)
    rng = random.Random(seed)
    for kind in damage.KINDS:
        if kind is damage.KINDS[seed % len(damage.KINDS)] or rng.random() < 0.25:
            kind(recorder, rng)
    for words in COMMANDS:
        done = cli(*words.split(), name)
        assert done.stdout or done.stderr.startswith("tacho: ") or words == "logs"
    assert "sound" in cli("ls").stdout
    with suppress(TachoError):
        run = store.find(name)
        for answer in (timeline(run, run.recordings()), process_table(run.recordings(), None)):
            to_json(answer)
        to_json(read_log(run.recordings(), None))


def test_the_events_that_are_damaged_here_begin_sound():
    assert all(from_json({"time": 0, "event": kind, **fields}) for kind, fields in damage.OTHER_EVENTS)


def test_the_verdict_says_that_events_were_lost(recorder, cli):
    events = recorder / "supervisor.jsonl"
    events.write_text(events.read_text().replace('"status":1', '"status":"1"'))
    verdict = json.loads(cli("why", "--json", RUN).stdout)
    assert (verdict["cause"], verdict["exit_code"]) == ("lost", None)
    assert "some events (supervisor.jsonl has damaged lines)" in verdict["unseen"]


def test_a_post_mortem_deletes_no_folder_but_the_heap_samplers(recorder, tacho, cli):
    events, precious = recorder / "supervisor.jsonl", tacho.folder / "checkpoints"
    start = next(event for event in map(json.loads, events.read_text().splitlines()) if "pid" in event)
    events.write_text(json.dumps(start | {"heap_folder": str(precious)}) + "\n")
    precious.mkdir()
    # Only a run of this machine and boot, whose recorder has let go of its lock, gets a post-mortem.
    (recorder / "alive").touch()
    metadata = json.loads((recorder / "recorder.json").read_text())
    (recorder / "recorder.json").write_text(json.dumps(metadata | {"place": machine.here()._asdict()}))
    assert json.loads(cli("why", "--json", RUN).stdout)["cause"] == "lost"
    assert precious.is_dir()


def test_a_damaged_run_keeps_no_other_from_being_removed(recorder, cli):
    (recorder / "recorder.json").write_text("{}")
    assert "recorder.json is damaged" in cli("why", RUN).stderr
    cli("rm", "--older-than", "0s")
    assert [run.id for run in store.all_runs()] == [RUN]


def test_a_record_with_any_file_cut_short_or_missing_still_gives_a_verdict(tmp_path):
    run, rng = StoredRun.open(stored.unpack("case-fork_deadlock", tmp_path)), random.Random(0)
    causes = set()
    for path in sorted(run.folder.glob("recorders/*/*")):
        if path.name == "recorder.json":
            continue
        whole = path.read_bytes()
        for size in [None, *(rng.randrange(len(whole) + 1) for _ in range(15))]:
            path.unlink() if size is None else path.write_bytes(whole[:size])
            causes.add(diagnose(run, run.recordings()).cause)
            assert dataframes.whole(run.recordings())["value"].is_finite().all()
        path.write_bytes(whole)
    assert "error" in causes and causes <= {"error", "lost", "running"}
