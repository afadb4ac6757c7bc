"""Which of several nodes is blamed."""

import signal

import pytest

from tachograph.record.events import ClockCompared, JobExited, PodPlaced, PostMortem, TornDown
from tests.helpers.records import Record

START = 1_700_000_000
TRACEBACK = """\
Traceback (most recent call last):
  File "/app/train.py", line 9, in <module>
    step(timeout=5)
{}
"""
OWN = TRACEBACK.format("ValueError: a bad batch")
PEER = TRACEBACK.format("RuntimeError: [../gloo/transport/tcp/pair.cc:534] Connection closed by peer")
WATCHDOG = (
    "terminate called after throwing an instance of 'c10::DistBackendError'\n"
    "  what():  [Rank 0] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=7)\n"
)
TORCHRUN = TRACEBACK.format(
    "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: \n"
    + "=" * 60
    + "\ntrain.py FAILED\nFailures:\n[1]:\n  traceback : Signal 15 (SIGTERM) received by PID 100\n"
    + "Root Cause (first observed failure):\n[0]:\n  rank      : %d (local_rank: 1)\n"
)


@pytest.fixture
def node(tmp_path):
    def node(rank, *said, end=None, status=1, clock_ahead=0):
        record = Record(tmp_path, f"job-{rank}", START + clock_ahead)
        record.add(PodPlaced(time=0, rank=rank, pod=f"job-{rank}-abcde", node=f"gpu-{rank}"))
        for second in range(int(end or 20)):
            record.sample(second, job={"cpu_ms": 0}, top={"threads": 8})
        for time, text in said:
            record.prints(time, text)
        if end:
            record.add(JobExited(time=end, status=status))
        else:
            record.add(PostMortem(time=20))
        return record

    return node


@pytest.mark.parametrize(("words", "status"), [(PEER, 1), (WATCHDOG, -signal.SIGABRT)])
def test_one_that_lost_touch_is_not_blamed_even_if_its_clock_says_it_was_first(node, words, status):
    node(0, (31, words), end=31, status=status, clock_ahead=-60)
    verdict = node(1, (30, OWN), end=30).verdict()
    assert (verdict.rank, verdict.node, verdict.cause) == (1, "job-1", "error")
    assert verdict.evidence["node"].startswith("Rank 1 on gpu-1 (pod job-1-abcde) failed first")


def test_under_torchrun_the_workers_errors_count_and_not_the_launcher_s(node):
    node(0, (30.1, PEER), (31, TORCHRUN % 1), end=31)
    verdict = node(1, (30, OWN), (50, TORCHRUN % 9), end=50).verdict()
    assert (verdict.rank, verdict.node, verdict.cause) == (9, "job-1", "error")


def test_the_rank_that_printed_the_first_error_outweighs_torchrun_s_guess(node):
    marked = "".join(f"[rank3]: {line}\n" for line in OWN.splitlines())
    assert node(0, (30, marked), (30.1, PEER), (31, TORCHRUN % 2), end=31).verdict().rank == 3


def test_the_earliest_error_counts_and_not_the_earliest_exit(node):
    node(0, (35, OWN), end=35)
    assert node(1, (30, OWN), end=50).verdict().rank == 1


def test_a_measured_difference_of_clocks_is_allowed_for(node):
    node(0, (35, OWN), end=35)
    fast = node(1, (30, OWN), end=30, clock_ahead=60)
    fast.add(ClockCompared(time=1, offset=-60))
    verdict = fast.verdict()
    assert verdict.rank == 1 and "failed 5.0 s later." in verdict.evidence["node"]


def test_a_close_call_between_clocks_that_were_not_compared_is_told_as_one(node):
    node(0, (30.2, OWN), end=30.2)
    assert "clocks that may differ" in node(1, (30, OWN), end=30).verdict().evidence["node"]


def test_a_node_that_went_silent_comes_before_those_that_timed_out_but_after_a_failure(node):
    node(0, (40, PEER), end=40)
    assert node(1).verdict().rank == 1
    assert node(2, (30, OWN), end=30).verdict().rank == 2


def test_one_that_failed_first_is_blamed_even_if_it_hung_on_its_way_out(node):
    node(0, (40, PEER), end=40)
    hung = node(1, (30, OWN), end=100, status=-signal.SIGTERM)
    hung.add(TornDown(time=100, rank=0))
    verdict = hung.verdict()
    assert (verdict.rank, verdict.cause, verdict.evidence["error"]) == (1, "error", "ValueError: a bad batch")

    hung.prints(80, "step 500 done\n", stream=1)  # so the job had got over it
    assert hung.verdict().rank == 0


def test_where_all_only_timed_out_one_that_did_not_is_suspected(node):
    node(0, (30, WATCHDOG), end=30, status=-signal.SIGABRT)
    stuck = node(1, end=90, status=-signal.SIGTERM)
    stuck.add(TornDown(time=90, rank=0))
    told = stuck.verdict().evidence["node"]
    assert "failed first, with a time-out or a lost connection" in told
    assert "Rank 1 on gpu-1 (pod job-1-abcde) neither failed nor finished" in told


@pytest.mark.parametrize(
    "own",
    [
        "EOFError: Ran out of input",
        "botocore.exceptions.ReadTimeoutError: Read timeout on endpoint URL",
        "TypeError: step() got an unexpected keyword argument 'timeout'",
    ],
)
def test_a_time_out_with_no_sign_of_a_peer_is_the_rank_s_own_error(node, own):
    in_torch = '  File "/lib/torch/distributed/utils.py", line 1, in wait\nTimeoutError: timed out'
    node(0, (31, TRACEBACK.format(in_torch)), end=31, clock_ahead=-60)
    told = node(1, (30, TRACEBACK.format(own)), end=30).verdict().evidence["node"]
    assert told.startswith("Rank 1 on gpu-1 (pod job-1-abcde) failed first: ") and "1 lost touch" in told
