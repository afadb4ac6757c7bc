"""The rows of `tacho ls`: their cache, and their totals."""

import json
import shutil

import pytest

from tachograph.cli.run_groups import totals
from tachograph.dashboard.overview import overview
from tachograph.dashboard.row_cache import RowCache
from tachograph.dashboard.runs import Runs
from tachograph.record.run import StoredRun
from tests.helpers import stored


def test_an_ended_run_is_judged_again_only_when_it_or_the_cache_changes(tmp_path, monkeypatch):
    monkeypatch.setenv("TACHO_HOME", str(tmp_path))
    folder, judged = stored.unpack("case-page_cache", tmp_path / "runs"), []

    def judge(run):
        judged.append(run.id)
        return overview(run, run.recordings()).run

    def rows():
        return RowCache().rows(judge, pytest.fail)

    assert rows() == rows() and len(judged) == 1
    with next(folder.glob("recorders/*/*.jsonl")).open("a") as events:
        events.write("\n")
    assert rows() == rows() and len(judged) == 2
    [cache] = tmp_path.glob(".rows-*")
    cache.write_bytes(cache.read_bytes().replace(b'"ok"', b'"no"'))
    assert rows()[0]["cause"] == "ok" and len(judged) == 3
    shutil.rmtree(folder)
    assert rows() == []


def test_a_failure_counts_against_the_blamed_node_alone():
    use = {"a": {"held": 2, "idle": 1}, "b": {"held": 2, "idle": 0}}
    rows = [
        {"nodes": ["a", "b"], "node": "b", "cause": it, "gpu_hours_by_node": use}
        for it in ("gpu_fault", "ok")
    ]
    found = [(it["node"], it["runs"], it["failures"], it["idle_gpu_hours"]) for it in totals(rows, "node")]
    assert found == [("b", 2, {"gpu_fault": 1}, 0), ("a", 2, {}, 2)]


def test_gpu_hours_and_filters(tacho):
    for name in ("case-fragmented", "case-page_cache"):
        stored.unpack(name, tacho.home / "runs")
    [row] = json.loads(tacho("ls", "--json", "--cause", "cuda_oom").stdout)
    assert 0 < row["gpu_hours"] * 3600 <= row["duration"] and row["idle_gpu_hours"] <= row["gpu_hours"]
    assert len(json.loads(tacho("ls", "--json", "--limit", "1").stdout)) == 1
    assert "no run matches" in tacho("ls", "--tag", "none").stderr
    assert "'oom' is not a cause" in tacho("ls", "--cause", "cuda_oom", "--cause", "oom").stderr


def test_a_damaged_run_outside_the_store_is_skipped_in_the_dashboards_list(tmp_path, monkeypatch):
    monkeypatch.setenv("TACHO_HOME", str(tmp_path))
    stored.unpack("case-page_cache", tmp_path / "runs")
    outside = stored.unpack("case-fragmented", tmp_path / "elsewhere")
    next(outside.glob("recorders/*/recorder.json")).write_text("{")
    listed = Runs(StoredRun.open(outside)).listed()
    assert [row["id"] for row in listed.runs] == ["case-page_cache"] and "is damaged" in listed.skipped[0]
