"""The first error is found whatever follows it, and one that the job got over is not.

Each log is replayed as pipes deliver it, and as a file does that both streams share.
"""

import math
import signal
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis.strategies import integers, lists, sampled_from, tuples

from tachograph.common.units import GIB
from tachograph.diagnosis.diagnose import diagnosis_of
from tachograph.record.events import OWN_LINES_SUBJECT, JobExited, ProcessNamed, SignalReceived, Unobserved
from tachograph.record.run import StoredRun
from tests.helpers.logs import (
    BAD_LABEL,
    CAUSED,
    CLOSED,
    LIBRARY_FILES,
    OOM,
    WHILE_HANDLING,
    by_deepspeed,
    by_lightning,
    by_torchrun,
    by_vllm,
    device_assertions,
    in_a_child,
    labelled,
    logged,
    of_rank,
    raised,
    uncaught,
)
from tests.helpers.records import TOP_PID, Record

OUT, ERR = 1, 2
RANK_0, RANK_1 = TOP_PID + 1, TOP_PID + 2


def steps(start, end, form="step {} loss 0.5\n"):
    return [(time / 2, OUT, form.format(time)) for time in range(2 * start, 2 * end)]


@pytest.fixture(params=["pipes", "one file"])
def replay(request, record):
    def replay(printed, end, status=1):
        for time, stream, text in sorted(printed, key=lambda each: each[0]):
            if request.param == "pipes":
                record.prints(time, text, stream)
            else:
                record.prints(math.floor(time * 10 + 1) / 10, text, OUT)
        return record.ends(end, status)

    return replay


def told(verdict):
    return verdict.cause, verdict.error, verdict.origin and verdict.origin.function


def add_ranks(record, *endings, started=0, first_key=1):
    """Each ending is a time and a status."""
    for rank, (time, status) in enumerate(endings):
        key = first_key + rank
        record.process(key, started)
        record.add(ProcessNamed(id=key, name="python", role=f"rank {rank}", script="train.py", rank=rank))
        record.process_ended(time, key, status)


BAR = "\rEpoch 0:  50%|█████     | 5/10 [00:05<00:05,  1.0it/s]\n"
AFTERMATHS = {
    "nothing": [],
    "a tracker's goodbye": [(30, OUT, "Run history is at https://example.test/runs/7\n")],
    "a tracker's summary": [(30, ERR, "wandb: step 19\nwandb: loss 0.5\nwandb: retrying an upload\n")],
    "a counted upload": [(20 + part, OUT, f"archive: part {part} of 8 sent\n") for part in range(8)],
    "a last checkpoint": [(time, OUT, "saving a checkpoint\n") for time in (3, 6, 30)],
    "a heartbeat": [(time, OUT, f"free disk {time} GB\n") for time in range(50)],
    "every rank's bar": [(time, ERR, BAR) for time in (1, 2, 3, 11, 12, 13, 14)],
    "a failing exit handler": [(30, ERR, "Exception ignored in atexit callback\n" + logged("OSError: x"))],
    "an error that a handler logs": [(30, ERR, logged("OSError: no network", "upload"))],
}


@pytest.mark.parametrize("name", AFTERMATHS)
def test_what_follows_an_uncaught_error_does_not_erase_it(record, replay, name):
    for time in range(600):
        record.sample(time)
    verdict = replay([*steps(0, 10), (10, ERR, uncaught(OOM)), *AFTERMATHS[name]], end=600)
    assert told(verdict) == ("cuda_oom", OOM, "step")
    assert (verdict.origin.file, verdict.origin.line, verdict.origin.source) == (
        "/app/train.py",
        2,
        "call_2()",
    )
    assert verdict.origin.pid == TOP_PID


def test_the_steps_that_a_module_flushes_after_its_exit_handlers_are_no_recovery(replay):
    error = raised(OOM, "_run_module_as_main", "step")
    buffered = "".join(text for _, _, text in steps(0, 10))
    assert replay([(10, ERR, error), (15, OUT, buffered)], end=15.5).cause == "cuda_oom"


@pytest.mark.parametrize("goodbye", [[], [(14, OUT, "tracker: synced 5 files\n")]], ids=["silent", "goodbye"])
def test_a_logged_error_after_which_the_steps_never_come_back(replay, goodbye):
    assert told(replay([*steps(0, 10), (10, ERR, logged(OOM)), *goodbye], end=15)) == (
        "cuda_oom",
        OOM,
        "step",
    )


RECOVERIES = {
    "more steps": steps(11, 14),
    "more lines of its own kind": steps(0, 10, "shard {} done\n") + steps(11, 14, "shard {} done\n"),
    "a bar that moves on": [(time, ERR, BAR.replace("5/10", f"{time}/20")) for time in range(15)],
    "a metric named error": steps(11, 14, "val step {} error 0.5\n"),
    "its word for it": [(10.5, OUT, "retrying with a smaller batch\n")],
}


@pytest.mark.parametrize("printed", [logged, uncaught], ids=["in a function", "in the script"])
@pytest.mark.parametrize("name", RECOVERIES)
def test_an_error_that_the_job_got_over_is_not_even_mentioned(replay, name, printed):
    verdict = replay([(10.2, ERR, printed(OOM)), *RECOVERIES[name]], end=15)
    assert told(verdict) == ("error", None, None) and not verdict.evidence


@pytest.mark.parametrize(
    "after", [[], [(14, OUT, "accuracy is below the gate\n")]], ids=["silence", "a line"]
)
def test_where_nothing_shows_whether_it_got_over_an_error_that_is_said(replay, after):
    verdict = replay([(10, ERR, logged(OOM)), *after], end=15)
    assert told(verdict) == ("error", None, None)
    assert OOM in verdict.evidence["earlier"] and "does not show" in verdict.evidence["earlier"]


def test_an_error_of_its_own_outweighs_a_workers_that_came_before(replay):
    verdict = replay([(9, ERR, in_a_child(OOM)), (10, ERR, uncaught(BAD_LABEL, "report"))], end=10.5)
    assert told(verdict) == ("error", BAD_LABEL, "report") and OOM in verdict.evidence["earlier"]


def test_of_a_chain_both_ends_are_told(replay):
    chain = raised(BAD_LABEL, "load", "parse") + CAUSED + raised("ValueError: bad row", "<module>", "load")
    verdict = replay([(10, ERR, chain)], end=10.5)
    assert (
        told(verdict) == ("error", BAD_LABEL, "parse") and verdict.evidence["then"] == "ValueError: bad row"
    )
    assert [frame["function"] for frame in verdict.origin.stack] == ["parse", "load", "<module>"]


def test_a_cause_that_was_never_raised_is_not_taken_for_an_old_traceback(replay):
    chain = f"{BAD_LABEL}\n{CAUSED}{uncaught('ValueError: bad row', 'load')}"
    verdict = replay([(1, ERR, logged(OOM)), *steps(2, 9), (10, ERR, chain)], end=10.5)
    assert told(verdict) == ("error", BAD_LABEL, "load")


def test_an_error_in_a_handler_is_told_with_what_was_being_handled(replay):
    verdict = replay([(10, ERR, logged(OOM) + WHILE_HANDLING + uncaught("NameError: x", "main"))], end=10.5)
    assert told(verdict) == ("error", "NameError: x", "main") and OOM in verdict.evidence["during"]


def test_a_barrier_that_fails_in_a_finally_is_not_the_first_error(replay):
    chain = logged(BAD_LABEL) + WHILE_HANDLING + uncaught(CLOSED, "main")
    assert told(replay([(10, ERR, chain)], end=10.5)) == ("error", BAD_LABEL, "step")


RICH = f"""\
╭───────── Traceback (most recent call last) ─────────╮
│ /app/train.py:9 in <module>                         │
│                                                     │
│ ❱  9 main()                                         │
│                                                     │
│ /app/train.py:4 in step                             │
│    3 def step():                                    │
│ ❱  4 │   loss.backward()                            │
╰─────────────────────────────────────────────────────╯
{OOM}
"""
HYDRA = (
    f"Error executing job with overrides: []\n{logged(OOM)}\n"
    "Set the environment variable HYDRA_FULL_ERROR=1 for a complete stack trace.\n"
)
FORMS = {
    "after a bar": " 50%|█████     | 5/10 [00:05<00:05,  1.0it/s]" + of_rank(1, uncaught(OOM)),
    "srun --label": labelled(" 3: ", uncaught(OOM)),
    "mpirun --tag-output": labelled("[1,3]<stderr>:", uncaught(OOM)),
    "pdsh": labelled("gpu-07: ", uncaught(OOM)),
    "a logger's prefix": labelled("2026-01-01 10:00:00,123 E trainer | ", uncaught(OOM)),
    "another rank's line inside": uncaught(OOM).replace("    call_2", "step 7 loss 0.5\n    call_2"),
    "Rich": RICH,
    "Hydra": HYDRA,
    "only in torchrun's summary": by_torchrun(1, RANK_1, recorded=uncaught(OOM)),
}


@pytest.mark.parametrize("name", FORMS)
def test_a_traceback_in_any_form(replay, name):
    assert told(replay([(10, ERR, FORMS[name])], end=10.5)) == ("cuda_oom", OOM, "step")


def test_the_lines_of_two_ranks_tracebacks_may_alternate(replay):
    both = zip(*(of_rank(*it).splitlines(True) for it in [(3, uncaught(OOM)), (0, uncaught(CLOSED, "sync"))]))
    verdict = replay([(10, ERR, "".join(line for pair in both for line in pair))], end=10.5)
    assert (*told(verdict), verdict.rank) == ("cuda_oom", OOM, "step", 3)


@pytest.mark.parametrize(
    "parents",
    [
        "RuntimeError: Engine core initialization failed. See root cause above. Failed core proc(s): {}",
        "RuntimeError: worker 3 died",
        "RuntimeError: the child process failed",
        "RuntimeError: the server exited with code 1",
        "EOFError",
        "_queue.Empty",
    ],
)
@pytest.mark.parametrize(
    "childs", [in_a_child(OOM), by_vllm("EngineCore", 101, logged(OOM))], ids=["died", "logged"]
)
def test_a_parent_that_only_says_that_its_child_failed(replay, childs, parents):
    verdict = replay([*steps(0, 5), (5, ERR, childs), (10, ERR, uncaught(parents, "wait"))], end=10.5)
    assert told(verdict) == ("cuda_oom", OOM, "step")


@pytest.mark.parametrize("order", [1, -1], ids=["stdout first", "stderr first"])
def test_an_engine_that_fails_through_its_worker(record, replay, order):
    record.process(1)
    relayed = (
        "RuntimeError: Worker failed with error 'x', please check the stack trace above for the root cause"
    )
    dead = "vllm.v1.engine.exceptions.EngineDeadError: EngineCore encountered an issue."
    engines = [
        (
            6,
            OUT,
            by_vllm("EngineCore", 102, "EngineCore encountered a fatal error.\n" + logged(relayed, "run")),
        ),
        (6, ERR, labelled("(EngineCore pid=102) ", in_a_child(relayed, "run"))),
    ]
    printed = [
        (5, OUT, by_vllm("Worker_TP1", 101, "WorkerProc failed to start.\n" + logged(BAD_LABEL, "forward"))),
        (5.5, OUT, "(EngineCore pid=102) INFO 01-01 10:00:04 [core.py:9] Parent process exited\n"),
        *engines[::order],
        (9, ERR, uncaught(dead, "generate")),
    ]
    verdict = replay(printed, end=12)
    assert (*told(verdict), verdict.origin.pid) == ("error", BAD_LABEL, "forward", 101)


def test_a_consumer_drains_its_queue_after_the_producer_has_died(replay):
    died = (5, ERR, raised(BAD_LABEL, "_bootstrap_inner", "produce"))
    empty = (30, ERR, uncaught("_queue.Empty"))
    assert replay([*steps(0, 7), died, empty], end=30.5).error == BAD_LABEL


def test_a_thread_that_the_job_did_without_is_not_behind_a_later_time_out(replay):
    died = (5, ERR, raised(BAD_LABEL, "_bootstrap_inner", "report"))
    assert (
        replay([*steps(0, 25), died, (30, ERR, uncaught("TimeoutError"))], end=30.5).error == "TimeoutError"
    )


LAUNCHERS = {
    "torchrun": ((ERR, by_torchrun(1, RANK_1)), 1),
    "torchrun, blaming another": ((ERR, by_torchrun(0, RANK_0)), 1),
    "DeepSpeed": ((OUT, by_deepspeed(1)), 1),
    "Lightning": ((ERR, by_lightning(1, RANK_1)), -signal.SIGKILL),
    "mpirun": ((ERR, "mpirun detected that one or more processes exited with non-zero status\n"), 1),
    "srun": ((ERR, "srun: error: gpu-07: task 1: Exited with exit code 1\n"), 1),
}


@pytest.mark.parametrize("name", LAUNCHERS)
def test_the_other_ranks_work_on_until_the_launcher_ends_them(record, replay, name):
    add_ranks(record, (30, -signal.SIGTERM), (29, 1))
    last_words, status = LAUNCHERS[name]
    verdict = replay([*steps(0, 29), (10, ERR, of_rank(1, uncaught(OOM))), (30, *last_words)], 31, status)
    assert (*told(verdict), verdict.rank, verdict.origin.pid) == ("cuda_oom", OOM, "step", 1, RANK_1)
    assert verdict.evidence["rank"] == f"1 (pid {RANK_1})"


def test_a_rank_that_hangs_on_its_way_out_comes_before_the_abort_of_its_peer(record, replay):
    add_ranks(record, (611, -signal.SIGABRT), (612, -signal.SIGTERM))
    watchdog = (
        "[rank0]:[E101 10:10:00 ProcessGroupNCCL.cpp:632] [Rank 0] "
        "Watchdog caught collective operation timeout\n"
        "[rank0]:[E101 10:10:00 ProcessGroupNCCL.cpp:684] Some NCCL operations have failed or timed out.\n"
    )
    printed = [(10, ERR, of_rank(1, uncaught(BAD_LABEL))), (610, ERR, watchdog)]
    verdict = replay([*steps(0, 10), *printed, (612, ERR, by_torchrun(0, RANK_0, -6))], end=613)
    assert (*told(verdict), verdict.rank) == ("error", BAD_LABEL, "step", 1)


def test_the_error_of_an_attempt_that_torchrun_restarted_is_not_the_last_attempts(record, replay):
    add_ranks(record, (11, -signal.SIGTERM), (11, 1))
    add_ranks(record, (30, -signal.SIGTERM), (30, 3), started=12, first_key=3)
    printed = [*steps(0, 29), (10, ERR, of_rank(1, uncaught(OOM))), (30, ERR, by_torchrun(1, TOP_PID + 4, 3))]
    verdict = replay(printed, end=31)
    assert (*told(verdict), verdict.rank) == ("error", None, None, 1)
    assert verdict.evidence == {
        "exit": "Rank 1 exited with code 3, and no error of its own is in the output."
    }


LOST_TOUCH = [(20, ERR, of_rank(0, uncaught(CLOSED, "gather"))), (22, ERR, by_torchrun(0, RANK_0))]


@pytest.mark.parametrize(
    ("left", "meanwhile"),
    [(19, [(12, ERR, "rank 0 gathering results\n")]), (11, steps(0, 19))],
    ids=["slowly", "while its peer works on"],
)
@pytest.mark.parametrize("status", [0, None])
def test_a_rank_that_logged_its_exception_and_left(record, replay, left, meanwhile, status):
    add_ranks(record, (21, 1), (left, status))
    verdict = replay([(10, ERR, "ERROR task\n" + logged(BAD_LABEL)), *meanwhile, *LOST_TOUCH], end=23)
    assert (*told(verdict), verdict.rank, verdict.origin.pid) == ("error", BAD_LABEL, "step", 1, RANK_1)


@pytest.mark.parametrize(
    ("caption", "meanwhile"),
    [("bad batch\n", steps(0, 19)), ("bad batch, skipping it\n", [(12, ERR, "ok\n")])],
)
def test_a_rank_that_logged_an_exception_went_on_and_only_then_left(record, replay, caption, meanwhile):
    add_ranks(record, (21, 1), (20, 0))
    verdict = replay([(10.2, ERR, caption + logged(BAD_LABEL)), *meanwhile, *LOST_TOUCH], end=23)
    assert (*told(verdict), verdict.rank) == ("error", CLOSED, None, 1)


def test_a_logged_exception_is_not_behind_a_ranks_crash(record, replay):
    add_ranks(record, (21, -signal.SIGTERM), (20, -signal.SIGSEGV))
    dump = "Fatal Python error: Segmentation fault\n\nCurrent thread 0x7f (most recent call first):\n"
    dump += '  File "/app/train.py", line 7 in decode\n  File "/app/train.py", line 9 in <module>\n'
    printed = [
        (19, ERR, logged(OOM)),
        (19.5, ERR, dump),
        LOST_TOUCH[0],
        (22, ERR, by_torchrun(1, RANK_1, -11)),
    ]
    verdict = replay(printed, end=23)
    assert (*told(verdict), verdict.rank) == ("crash", None, "decode", 1)


@pytest.mark.parametrize(
    ("between", "node", "cause"),
    [([], "b", "cuda_oom"), (steps(11, 15), "a", "error")],
    ids=["left", "went on"],
)
def test_a_rank_that_logged_its_exception_and_left_on_another_node(tmp_path, between, node, cause):
    waiting, leaving = Record(tmp_path, "a"), Record(tmp_path, "b")
    leaving.add(ProcessNamed(id=0, name="python", role="rank 1", script="train.py", rank=1))
    for time, stream, text in [(10, ERR, logged(OOM)), *between]:
        leaving.prints(time, text, stream)
    leaving.add(JobExited(time=15, status=0))
    waiting.prints(16, of_rank(0, uncaught(CLOSED, "gather")))
    verdict = waiting.ends(17, 1)
    assert (verdict.cause, verdict.node, verdict.origin.node, verdict.exit_code) == (cause, node, node, 1)
    assert verdict.rank == "ab".index(node)


CUBLAS = "RuntimeError: CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"
TRIGGERED = "torch.AcceleratorError: CUDA error: device-side assert triggered\nFor debugging consider passing"
ABORT = "terminate called after throwing an instance of 'c10::Error'\n  what():  CUDA error: an assert\n"


@pytest.mark.parametrize(
    ("printed", "status"),
    [
        ([(10, ERR, device_assertions()), (10.3, ERR, uncaught(CUBLAS))], 1),
        ([(10, ERR, uncaught(CUBLAS)), (10.3, ERR, device_assertions(1000))], 1),
        ([(10, ERR, device_assertions()), (10.1, ERR, uncaught(TRIGGERED)), (10.4, ERR, ABORT)], -6),
        ([(10, ERR, device_assertions()), (10.4, ERR, ABORT)], -6),
        (
            [(9, ERR, device_assertions() + of_rank(1, uncaught(CUBLAS))), (10, ERR, by_torchrun(1, RANK_1))],
            1,
        ),
    ],
    ids=["before", "flushed after", "then an abort", "only an abort", "in a rank"],
)
def test_a_kernels_assertion_comes_before_the_cuda_errors_that_follow(replay, printed, status):
    verdict = replay(printed, 10.6, status)
    assert told(verdict) == ("error", "Assertion `t >= 0 && t < n_classes` failed. (Loss.cu:250)", None)
    assert "CUDA_LAUNCH_BLOCKING=1" in verdict.advice
    assert verdict.rank == (1 if "[rank1]" in printed[0][2] else None)


def test_the_assertion_of_an_earlier_program_does_not_hide_a_lack_of_memory(replay):
    printed = [(1, ERR, device_assertions()), *steps(2, 10), (10, ERR, uncaught(CUBLAS))]
    assert replay(printed, end=10.5).cause == "cuda_oom"


@pytest.mark.parametrize(("signalled", "error"), [(100, BAD_LABEL), (9.9, None)], ids=["later", "before"])
def test_an_error_after_which_the_job_hung_until_it_was_ended(record, replay, signalled, error):
    record.add(SignalReceived(time=signalled, number=15, from_terminal=False, sender_pid=1, sender_name="x"))
    verdict = replay([*steps(0, 10), (10, ERR, uncaught(BAD_LABEL))], 100, -signal.SIGTERM)
    assert (verdict.cause, verdict.error) == ("signal", error)


def kill_a_worker(record, at=10, until=200):
    """The job is busy to its end."""
    record.process(2)
    for time in range(until):
        counted = {"oom": 1, "oom_kill": 1} if time >= at else None
        record.sample(time, workers={} if counted else {2: 14 * GIB}, cgroup=counted)
    record.process_ended(at, 2, None)


LOADER = f"RuntimeError: DataLoader worker (pid(s) {RANK_1}) exited unexpectedly"
NOTICES = {
    "a loader": ([(11, ERR, uncaught(LOADER))], 1),
    "a loader, after the batches in its queue": ([*steps(10, 80), (81, ERR, uncaught(LOADER))], 1),
    "a pool": ([(11, ERR, uncaught("concurrent.futures.process.BrokenProcessPool: x"))], 1),
    "a line": ([(14, ERR, "reader 2 died\n"), (50, OUT, "tracker: synced\n")], 1),
    "silence": ([], 1),
    "DeepSpeed": ([*steps(10, 12), (12, OUT, by_deepspeed(1, -9))], 247),
    "a script": ([(90, OUT, "copied the results\n")], 137),
    "Lightning": ([*steps(10, 14), (99.9, ERR, by_lightning(1, RANK_1, -9))], -signal.SIGKILL),
    "torchrun, after an error that was only logged": (
        [
            (8, ERR, logged(BAD_LABEL)),
            (11, ERR, of_rank(0, uncaught(CLOSED))),
            (90, ERR, by_torchrun(1, RANK_1, -9)),
        ],
        1,
    ),
}


@pytest.mark.parametrize("name", NOTICES)
def test_a_workers_kill_is_the_cause_however_slowly_the_rest_shuts_down(record, replay, name):
    kill_a_worker(record, until=100)
    printed, status = NOTICES[name]
    verdict = replay([*steps(0, 10), *printed], 100, status)
    assert (verdict.cause, verdict.error, verdict.origin.pid) == ("oom_kill", None, RANK_1)
    assert verdict.rank == (1 if name.startswith(("DeepSpeed", "Lightning", "torchrun")) else None)


OTHER_ENDS = {
    "more steps": steps(10, 30),
    "a verdict of its own": [(29, OUT, "accuracy is below the gate\n")],
    "an error of its own": [(29, ERR, uncaught(BAD_LABEL))],
    "an error before the kill": [(5, ERR, uncaught(BAD_LABEL))],
    "another worker's end": [*steps(10, 28), (29, ERR, uncaught(LOADER.replace(str(RANK_1), "777")))],
    "a rank's error": [
        *steps(10, 20),
        (20, ERR, of_rank(0, uncaught(BAD_LABEL))),
        (29, ERR, by_torchrun(0, 7)),
    ],
}


@pytest.mark.parametrize("name", OTHER_ENDS)
def test_a_workers_kill_that_did_not_fail_the_job(record, replay, name):
    kill_a_worker(record, until=30)
    verdict = replay([*steps(0, 5), *OTHER_ENDS[name]], end=30)
    assert (verdict.cause, [finding.kind for finding in verdict.findings]) == ("error", ["child_oom_kill"])


def test_a_traceback_at_the_start_of_a_silent_job_does_not_hide_a_ranks_kill(record, replay):
    kill_a_worker(record, until=12)
    printed = [(1, ERR, uncaught("ImportError: no flash_attn")), (11, ERR, by_torchrun(1, RANK_1, -9))]
    assert replay(printed, end=12).cause == "oom_kill"


def test_nor_does_it_hide_the_error_that_the_job_logs_much_later(replay):
    printed = [(1, ERR, uncaught("ImportError: no flash_attn")), (900, ERR, logged(OOM))]
    assert replay(printed, end=901).cause == "cuda_oom"


@pytest.mark.parametrize(("time", "error"), [(10, None), (29, OOM)], ids=["a neighbour's", "its own"])
def test_in_a_file_that_others_write_to_only_an_error_just_before_the_end_counts(record, replay, time, error):
    record.add(Unobserved(subject=OWN_LINES_SUBJECT, reason="the file is also the output of pid 7"))
    neighbours_steps = steps(0, 30) if error else []
    verdict = replay([(time, ERR, uncaught(OOM)), *neighbours_steps], end=30)
    assert verdict.error == error and "earlier" not in verdict.evidence


def test_the_last_line_of_a_program_that_is_not_python(replay):
    said = "head: error writing 'standard output': No space left on device"
    assert told(replay([(1, ERR, said + "\n")], end=1.2)) == ("disk_full", said, None)


def test_a_report_without_logs_has_no_error_and_no_line(record):
    record.prints(1, of_rank(1, uncaught("ValueError: hunter2")))
    record.ends(1.5, 1)
    run = StoredRun.open(record.run_folder)
    verdict = diagnosis_of(run, run.recordings(), with_quotes=False).verdict
    assert (verdict.error, verdict.origin, verdict.rank) == (None, None, 1)
    assert "call_2" not in repr(verdict) and "hunter2" not in repr(verdict)


PIECES = [
    *FORMS.values(),
    *(CAUSED, WHILE_HANDLING, LOADER, CLOSED, ABORT, by_deepspeed(9, -9), by_lightning(1, 2), "step 1\n"),
    *(in_a_child(OOM), uncaught("ray.exceptions.RayTaskError(KeyError): x"), device_assertions(1)),
    *(uncaught("ProcessRaisedException: \n-- Process 1 terminated with"), "Exception ignored\n"),
]


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(
    lists(
        tuples(sampled_from(PIECES), integers(0, 400), integers(1, 2), sampled_from([0, 0.1, 9])), max_size=8
    ),
    sampled_from([1, -signal.SIGABRT, -signal.SIGKILL]),
)
def test_any_mixture_of_torn_errors_gets_a_verdict_that_blames_no_launcher(pieces, status):
    with tempfile.TemporaryDirectory() as folder:
        record, time = Record(Path(folder)), 0
        for text, cut, stream, pause in pieces:
            time += pause
            record.prints(time, text[cut % 2 * cut :] or "\n", stream)
        verdict = record.ends(time + 1, status)
    assert "ChildFailedError" not in (verdict.error or "")
    assert not verdict.origin or verdict.origin.file in (None, "/app/train.py", *LIBRARY_FILES.values())
