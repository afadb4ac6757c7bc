"""Real jobs under the heap sampler. A wrong line is worse than none."""

import os
import signal
import sys
import textwrap

import pytest

from tachograph.common.units import MIB
from tachograph.record.tables import HeapTotals
from tests.helpers import needs
from tests.helpers.command import kinds, python, until
from tests.helpers.profile_jobs import snapshot_with
from tests.helpers.steady_jobs import awaiting_samples, once_retention_is_seen
from tests.rigs.confinement import OWN_PIDS

both_views = pytest.mark.parametrize("view", [[], OWN_PIDS], ids=["host", "container"])


@pytest.fixture
def judge(tacho, confine):
    def judge(code, memory="400Mi", view=(), executable=sys.executable, **limits):
        (tacho.folder / "job.py").write_text(textwrap.dedent(code))
        return tacho.verdict_of([executable, "job.py"], within=[*confine(memory=memory, **limits), *view])

    return judge


def blamed(verdict):
    return [line["function"] for line in verdict["culprits"]]


LEAK_BESIDE_AN_ARRAY = """
    import mmap, time
    def load(): return b"x" * (170 << 20)
    def reserve(): return mmap.mmap(-1, 4 << 30, mmap.MAP_PRIVATE)
    def scratch(): return b"x" * (10 << 20)
    def decode(): return {leak}
    def step(cache):
        scratch()
        cache.append(decode())
    data, spare, cache = load(), reserve(), []
    for _ in range(1000):
        step(cache)
        time.sleep(0.06)
"""


@pytest.mark.parametrize(
    "leak", ['b"x" * 900_000', "[str(n) for n in range(15_000)]"], ids=["blocks", "objects"]
)
def test_a_leak_is_blamed_and_not_the_array_or_the_reservation_beside_it(tacho, judge, leak):
    verdict = judge(LEAK_BESIDE_AN_ARRAY.format(leak=leak), memory="330Mi")
    [culprit] = verdict["culprits"]
    assert (culprit["line"], culprit["pid"]) == (6, tacho.started()["pid"])
    leaked = verdict["peak"]["memory"] - 183 * MIB  # less the array, the scratch and Python
    assert culprit["bytes"] == pytest.approx(leaked, rel=0.3)
    assert verdict["holders"][0]["function"] == "load"
    assert "reserve" not in [line["function"] for line in verdict["holders"]]
    assert verdict["unexplained"] < 50 * MIB
    (tacho.folder / "job.py").unlink()
    told = tacho("why").stdout
    assert leak in told and "cache.append(decode())" in told and "unexplained" in told


@both_views
@pytest.mark.parametrize("spike", ['b"x" * (900 << 20)', "fill(spare)"], ids=["new block", "old reservation"])
def test_a_spike_blames_the_allocation_in_flight(judge, view, spike):
    verdict = judge(
        awaiting_samples(f"""
        import mmap
        def load(): return b"x" * (250 << 20)
        def reserve(): return mmap.mmap(-1, 4 << 30, mmap.MAP_PRIVATE)
        def fill(block): block[::4096] = bytes(1 << 20)
        def save(): return {spike}
        data, spare = load(), reserve()
        plateau()
        save()
        """),
        view=view,
    )
    assert (verdict["cause"], kinds(verdict)) == ("oom_kill", set())
    assert blamed(verdict) == ["reserve" if "fill" in spike else "save"]


def test_the_block_in_flight_is_blamed_though_the_job_never_settled(judge):
    verdict = judge("""
        def load(): return b"x" * (250 << 20)
        def save(): return b"x" * (900 << 20)
        data = load()
        save()
    """)
    assert blamed(verdict) == ["save"]


def test_a_small_leak_does_not_hide_the_spike_that_killed(judge):
    verdict = judge("""
        import time
        def save(): return b"x" * (900 << 20)
        kept = []
        for _ in range(100):
            kept.append(b"x" * 600_000)
            time.sleep(0.04)
        save()
    """)
    assert blamed(verdict) == ["save"] and "leak" not in verdict["advice"]
    assert verdict["suggested"]["memory"] > 950 * MIB


def test_filling_a_block_that_was_allocated_beforehand_is_no_leak(judge):
    verdict = judge("""
        import time, numpy
        table = numpy.empty((120, 1 << 18))
        for row in table:
            row[:] = 1
            time.sleep(0.05)
    """)
    assert (verdict["cause"], kinds(verdict)) == ("ok", set())


def test_a_job_that_is_simply_too_big(judge):
    verdict = judge('def load(): return b"x" * (900 << 20)\nload()')
    assert blamed(verdict) == ["load"]
    assert verdict["culprits"][0]["requested"] == pytest.approx(900 * MIB, rel=0.01)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_leak_in_workers_is_one_line_and_what_they_inherit_counts_once(judge, method):
    verdict = judge(
        f"""
        import multiprocessing.connection, time
        def work():
            kept = []
            while True:
                kept.append(b"x" * 600_000)
                time.sleep(0.025)
        if __name__ == "__main__":
            data = b"x" * (100 << 20)
            context = multiprocessing.get_context("{method}")
            workers = [context.Process(target=work, daemon=True) for _ in range(2)]
            for worker in workers: worker.start()
            multiprocessing.connection.wait([worker.sentinel for worker in workers])
            raise SystemExit(1)
        """
    )
    assert (verdict["cause"], blamed(verdict), verdict["culprits"][0]["processes"]) == (
        "oom_kill",
        ["work"],
        2,
    )
    [inherited] = [line for line in verdict["holders"] if line["line"] == 9]
    assert inherited["bytes"] == pytest.approx(100 * MIB, rel=0.1)


@pytest.mark.parametrize("pause", [0.02, 0])
def test_files_in_tmpfs_blame_no_line(judge, pause):
    verdict = judge(
        awaiting_samples(f"""
        data, block = b"x" * (60 << 20), bytes(1 << 20)
        await_samples(5, seconds=1)
        with open("/dev/shm/cache", "wb", buffering=0) as file:
            while file.write(block): time.sleep({pause})
        """),
        memory="280Mi",
        shm="1Gi",
    )
    assert (verdict["cause"], verdict["culprits"]) == ("oom_kill", [])
    assert "tmpfs" in verdict["evidence"]["files"]


def test_memory_that_glibc_keeps_blames_no_line(tacho, confine):
    job = python("""
        import select, time
        blocks = [b"x" * 20_000 for _ in range(14_000)]
        blocks = blocks[::50]
        while not select.select([0], [], [], 0.07)[0]:
            sum(range(500_000))
        time.sleep(1.5)  # it counts only if it lasts
    """)
    verdict = once_retention_is_seen(tacho, job, within=confine(memory="400Mi"))
    assert (verdict["cause"], kinds(verdict), verdict["culprits"]) == ("ok", {"allocator_retention"}, [])


@pytest.mark.parametrize(
    ("module", "make", "library"),
    [
        ("pyarrow", "pyarrow.repeat(7, 150_000)", "arrow"),
        ("polars", "polars.int_range(150_000, eager=True) * 2", "polars"),
    ],
)
def test_a_private_allocator_is_named_and_no_wrong_line_is(judge, module, make, library):
    verdict = judge(f"""
        import time, {module}
        def first(): return {make}
        def leak(): return {make}
        kept = [first()]
        while True:
            kept.append(leak())
            time.sleep(0.02)
    """)
    assert verdict["cause"] == "oom_kill"
    assert blamed(verdict) == ["leak"] or (
        not verdict["culprits"] and library in verdict["evidence"]["library"]
    )


def test_where_the_samplers_files_are_on_overlayfs_as_in_a_container(tacho, judge):
    for layer in ("lower", "upper", "work"):
        (tacho.folder / layer).mkdir()
    mount = 'mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work overlay /var/tmp; exec "$@"'
    verdict = judge(LEAK_BESIDE_AN_ARRAY.format(leak='b"x" * 900_000'), "330Mi", ["sh", "-ec", mount, "-"])
    assert tacho.started()["heap_folder"].startswith("/var/tmp/")
    assert (blamed(verdict), verdict["holders"][0]["function"]) == (["decode"], "load")


def test_a_job_under_another_python(judge):
    other = needs.rig("python/3.14/bin/python")
    assert blamed(judge(LEAK_BESIDE_AN_ARRAY.format(leak='b"x" * 900_000'), executable=other)) == ["decode"]


def test_a_running_leak_is_named(tacho):
    (tacho.folder / "job.py").write_text(textwrap.dedent(LEAK_BESIDE_AN_ARRAY.format(leak='b"x" * 500_000')))
    tacho.start("run", sys.executable, "job.py")
    tacho.sampled()
    assert until(lambda: blamed(tacho.why())) == ["decode"]


def test_no_heap_leaves_the_job_without_the_sampler(tacho):
    job = python("import os; held = b'x' * (99 << 20); input(); print(os.getenv('LD_PRELOAD'))")
    process = tacho.start("run", *job)
    tacho.sampled()
    snapshot_with(tacho, "<module>", 90)
    assert "libtacho-heap" in process.communicate("\n")[0]
    assert tacho.why()["holders"][0]["file"] == "<string>"
    assert not os.path.exists(tacho.started()["heap_folder"])
    assert tacho.run(job, "--no-heap", input="\n").stdout == "None\n"
    assert (tacho.why()["holders"], tacho.why()["unexplained"]) == ([], None)


def test_the_heap_of_a_run_that_was_killed_whole_is_folded_in_later(tacho):
    process = tacho.start("run", *python("held = b'x' * (99 << 20); print(flush=True); input()"))
    process.stdout.readline()
    start = tacho.started()
    for pid in (start["sampler"], process.pid, start["pid"]):
        os.kill(pid, signal.SIGKILL)
    until(lambda: tacho.why()["cause"] == "lost" and not os.path.exists(start["heap_folder"]))
    [state] = [
        state
        for state in tacho.recordings()[0].heap.between(0, 999)
        if state.totals.get(start["pid"], HeapTotals()).has_died
    ]
    assert max(entry.requested for entry in state.entries) == pytest.approx(99 * MIB, rel=0.01)
