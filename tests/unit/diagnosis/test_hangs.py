"""Ranks that time out, on generated records of two nodes."""

import pytest

from tachograph.analysis.run import RunModel
from tachograph.analysis.time.whereabouts import whereabouts
from tachograph.diagnosis import hangs
from tachograph.record import stacks
from tachograph.record.events import Hung, Resumed
from tachograph.record.run import StoredRun
from tests.helpers.generated_ranks import ALL_REDUCE, COMPUTING, SYNCING, TimedJob
from tests.helpers.generated_stacks import queued, running, sleeping
from tests.helpers.records import call_site

GLOO = "RuntimeError: [unbound_buffer.cc:78] Timed out waiting 60000ms for recv operation to complete"
NCCL = (
    "[rank0]:[E1230 10:00:00.000000000 ProcessGroupNCCL.cpp:632] [Rank 0] Watchdog caught collective "
    "operation timeout: WorkNCCL(SeqNum=61, OpType=ALLREDUCE, Timeout(ms)=60000) ran for 60012 "
    "milliseconds before timing out.\n"
    "terminate called after throwing an instance of 'c10::DistBackendError'\n"
    "  what():  [PG ID 0 Rank 0] Process group watchdog thread terminated with exception: [Rank 0] Watchdog "
    "caught collective operation timeout: WorkNCCL(SeqNum=61, OpType=ALLREDUCE)\n"
)
READING = sleeping(stacks.SOCKET, "train.py:40 main", "data.py:8 fetch reply = link.recv(99)")
PREPARING = running("train.py:40 main", "data.py:41 prepare")


def timed_out(folder, odd, is_nccl=False, recorded=2):
    """Eight ranks, of which rank 5 does `odd` while the others wait."""
    nodes = [
        TimedJob(folder, 120, ranks=4, has_gpu=is_nccl, first_rank=4 * at, world_size=8, node=f"node-{at}")
        for at in range(recorded)
    ]
    for at, job in enumerate(nodes):
        job.play(60, dict.fromkeys(range(4), COMPUTING), 0.1)
        late = {1: odd} if at == 1 and odd else {}
        for key in job.calls.keys() - late.keys():
            job.calls[key].append((60.2, call_site("all_reduce", 42)))
        job.play(120, dict.fromkeys(range(4), SYNCING if is_nccl else ALL_REDUCE) | late, None)
        if is_nccl:
            job.record.prints(119.9, NCCL)
        else:
            job.record.raises(119.9, GLOO)
        job.end(-6 if is_nccl else 1)
    return nodes[0].record.verdict()


@pytest.mark.parametrize("is_nccl", [False, True], ids=["gloo", "nccl"])
@pytest.mark.parametrize(
    ("odd", "function", "words"), [(READING, "fetch", "on a socket"), (PREPARING, "prepare", "still working")]
)
def test_the_odd_rank_comes_first_though_it_printed_no_error(tmp_path, odd, function, words, is_nccl):
    verdict = timed_out(tmp_path, odd, is_nccl)
    assert (verdict.cause, verdict.rank) == ("collective_error", 5)
    assert (verdict.origin.node, verdict.origin.rank, verdict.origin.function) == ("node-1", 5, function)
    (first, its_row), (_, theirs), *_ = verdict.evidence.items()
    assert first == "rank 5" and words in its_row and "never reached collective 61 (all_reduce)" in its_row
    assert "ranks 0-4, 6-7" in theirs and "collective 61" in theirs
    assert "rank 5 kept 7 ranks waiting" in verdict.summary


def test_no_rank_is_blamed_if_all_wait_in_one_collective(tmp_path):
    verdict = timed_out(tmp_path, None)
    assert verdict.cause == "collective_error" and "network" in verdict.advice
    assert "same all_reduce" in verdict.summary


def test_ranks_that_were_not_recorded_are_named_and_none_is_blamed(tmp_path):
    verdict = timed_out(tmp_path, None, recorded=1)
    assert verdict.evidence["missing"] == "Nothing is recorded of ranks 4-7."


POLL = "train.py:40 main", "data.py:9 await_shard"


@pytest.mark.parametrize(
    ("awake", "slept", "cpu_share", "words"),
    [
        (queued, 0.6, 0, "kept sleeping and waking"),
        (running, 0.6, 0.001, "kept sleeping and waking"),
        (running, 0.6, 0.4, "still working"),
        (queued, 0, 0, "still working"),
    ],
    ids=["on a busy machine", "caught awake", "with naps", "starved"],
)
def test_polling_is_told_from_work_by_the_time_that_it_ran(record, awake, slept, cpu_share, words):
    record.runs(0, 60, {0: [(0.4, awake(*POLL)), (slept, sleeping(stacks.TIMER, *POLL))]})
    for time in range(61):
        record.sample(time, top={"cpu_ms": int(1000 * time * cpu_share)})
    run = RunModel(StoredRun.open(record.run_folder).recordings())
    found = whereabouts(run, run.common_time(run.nodes[0], 50), 10)
    assert words in " ".join(hangs.explain(found).facts.values())


def test_a_run_is_listed_as_hung_until_it_resumes(cli, tacho):
    job = TimedJob(tacho.home / "runs/generated", 400)
    job.play(400, {0: READING}, None)
    job.record.add(Hung(time=400, since=90))
    assert " hung " in cli("ls").stdout and '"hung": true' in cli("ls", "--json").stdout
    assert "data.py:8 in fetch" in cli("why").stdout
    job.record.add(Resumed(time=401))
    assert " running " in cli("ls").stdout
