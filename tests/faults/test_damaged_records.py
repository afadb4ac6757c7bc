"""A damaged run gives a verdict or a clear error, never a traceback, and hides no other run."""

import json
import random
import shutil
import sys
from contextlib import ExitStack, suppress

import pytest

from tachograph.cli.main import main
from tachograph.common.errors import TachoError
from tachograph.dashboard.log import read_log
from tachograph.dashboard.processes import process_table
from tachograph.profiling.html_page import to_json
from tachograph.record import store
from tachograph.record.events import from_json
from tachograph.timeline.query import timeline
from tests.helpers import damage
from tests.helpers.command import Tacho, python
from tests.helpers.records import Record
from tests.rigs import confinement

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
LOSES_A_WORKER = python("""
    import os, time
    kept = []
    print("ready", flush=True)
    if not os.fork():
        for _ in range(200):
            kept.append(b"x" * (4 << 20))
            time.sleep(0.04)
    raise RuntimeError(f"the worker exited unexpectedly: {os.wait()}")
""")


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    confinement.need_v1()
    with ExitStack() as cleanup:
        tacho = Tacho(tmp_path_factory.mktemp("original"), cleanup)
        tacho.run(LOSES_A_WORKER, "--memory", "120Mi", "--run-id", "damaged")
        assert "damaged" not in str(tacho.why()["unseen"])
    return tacho.home / "runs/damaged"


@pytest.fixture
def command(tacho, monkeypatch, capfdbinary):
    """Runs tacho in this process, where anything but a clear error is raised."""
    monkeypatch.setenv("TACHO_HOME", str(tacho.home))
    Record(tacho.home / "runs/sound").ends(1, 0)

    def command(words):
        monkeypatch.setattr(sys, "argv", ["tacho", *words.split()])
        with suppress(SystemExit):
            main()
        return [text.decode(errors="replace") for text in capfdbinary.readouterr()]

    return command


def fresh_copy(original, tacho):
    copy = tacho.home / "runs/damaged"
    shutil.rmtree(copy, ignore_errors=True)
    shutil.copytree(original, copy)
    return next(copy.glob("recorders/*"))


@pytest.mark.parametrize("seed", range(ROUNDS))
def test_random_damage(original, tacho, command, seed):
    recorder, rng = fresh_copy(original, tacho), random.Random(seed)
    for kind in damage.KINDS:
        if kind is damage.KINDS[seed % len(damage.KINDS)] or rng.random() < 0.25:
            kind(recorder, rng)
    for words in COMMANDS:
        printed, said = command(f"{words} damaged")
        assert printed or said.startswith("tacho: ") or words == "logs"
    assert "sound" in command("ls")[0]
    with suppress(TachoError):
        run = store.find("damaged")
        for answer in (timeline(run, run.recordings()), process_table(run.recordings(), None)):
            to_json(answer)
        to_json(read_log(run.recordings(), None))


def test_the_events_that_are_damaged_here_begin_sound():
    assert all(from_json({"time": 0, "event": kind, **fields}) for kind, fields in damage.OTHER_EVENTS)


def test_the_verdict_says_that_events_were_lost(original, tacho, command):
    events = fresh_copy(original, tacho) / "supervisor.jsonl"
    events.write_text(events.read_text().replace('"status":1', '"status":"1"'))
    verdict = json.loads(command("why --json damaged")[0])
    assert (verdict["cause"], verdict["exit_code"]) == ("lost", None)
    assert "some events (supervisor.jsonl has damaged lines)" in verdict["unseen"]


def test_a_post_mortem_deletes_no_folder_but_the_heap_samplers(original, tacho, command):
    events, precious = fresh_copy(original, tacho) / "supervisor.jsonl", tacho.folder / "checkpoints"
    start = next(event for event in map(json.loads, events.read_text().splitlines()) if "pid" in event)
    events.write_text(json.dumps(start | {"heap_folder": str(precious)}) + "\n")
    precious.mkdir()
    assert json.loads(command("why --json damaged")[0])["cause"] == "lost"
    assert precious.is_dir()


def test_a_damaged_run_keeps_no_other_from_being_removed(original, tacho, command):
    (fresh_copy(original, tacho) / "recorder.json").write_text("{}")
    assert "recorder.json is damaged" in command("why damaged")[1]
    command("rm --older-than 0s")
    assert [run.id for run in store.all_runs()] == ["damaged"]
