import math
import random
import signal

import pytest

from tachograph.common.errors import TachoError
from tachograph.common.units import GIB, MIB
from tachograph.record.events import GpuFound, GpuQueued, JobExited, PodPending, XidReported
from tachograph.record.metrics import CORE
from tachograph.record.tables import Gpu, Host
from tachograph.timeline.model import Stretch
from tests.helpers.dashboard import GPU_WAIT, Unstarted
from tests.helpers.long_records import gpu_node
from tests.helpers.records import Record
from tests.helpers.timeline import peak, query, row

SECONDS = 9000


@pytest.fixture(scope="module")
def spiky(tmp_path_factory):
    """Each thing spikes for one sample, at a moment of its own. Nothing is sampled from 3000 s to 3600 s."""
    record = Record(tmp_path_factory.mktemp("spiky"))
    record.add(GpuFound(time=0, id=0, uuid="GPU-a", name="H100"))
    record.process(1)
    for time in [*range(3000), *range(3600, SECONDS)]:
        gpu = Gpu(
            0 if time == 700 else 90, memory_used=(70 if time == 4097 else 10) * GIB, memory_total=80 * GIB
        )
        host = Host(memory_total=512 * GIB, memory_available=(12 if time == 8191 else 400) * GIB)
        top, worker = {5000: (9, 1), 5001: (1, 8)}.get(time, (1, 1))
        cgroup = {"memory_shmem": GIB, "memory_file": (16 - top - worker) * GIB, "memory_current": 16 * GIB}
        record.sample(
            time, top * GIB, {1: worker * GIB}, cgroup=cgroup, more={Gpu: {0: gpu}, Host: {0: host}}
        )
    record.add(JobExited(time=SECONDS, status=0))
    return record.run_folder


@pytest.mark.parametrize("pixels", [10, 37, 200, 1000, 4000])
def test_thinning_drops_no_peak_and_no_dip(spiky, pixels):
    answer = query(spiky, pixels=pixels)
    times, step = answer.nodes[0].times, SECONDS / pixels
    assert pixels / 3 <= len(times) <= pixels + 3
    for series, highest, when in (
        (row(answer, "gpu:0:memory")["Used"], 70 * GIB, 4097),
        (row(answer, "host_memory")["Used"], 500 * GIB, 8191),
        (row(answer, "processes")["pid 101, python"], 8 * GIB, 5001),
    ):
        assert peak(series) == highest
        assert abs(times[series.high.index(highest)] - when) <= step
    assert 0 in row(answer, "gpu:0:utilization")["Utilization"].low


@pytest.mark.parametrize("pixels", [10, 1000])
def test_a_thinned_stack_is_one_that_really_stood_so(spiky, pixels):
    answer = query(spiky, pixels=pixels)

    def totals(row_id):
        layers = [series.values for series in row(answer, row_id).values() if series.style == "stack"]
        return {sum(point) for point in zip(*layers) if None not in point}

    assert max(totals("processes")) == 10 * GIB
    container = row(answer, "container_memory")
    assert totals("container_memory") == {16 * GIB} == set(container["Limit"].values) - {None}
    assert max(filter(None, container["Anonymous"].values)) == 10 * GIB


def test_any_zoom_keeps_the_peaks_within_it_and_invents_none(spiky):
    rng = random.Random(0)
    for _ in range(25):
        start, end = 4097 - 10 ** rng.uniform(-1, 3.6), 4097 + 10 ** rng.uniform(-1, 3.4)
        answer = query(spiky, start, end, rng.choice([10, 100, 900]))
        assert peak(row(answer, "gpu:0:memory")["Used"]) == 70 * GIB
        assert peak(row(answer, "host_memory")["Used"]) == 112 * GIB


def test_a_close_zoom_gives_the_samples_themselves(spiky):
    answer = query(spiky, 4999.5, 5001.5)
    assert answer.nodes[0].times == [4999, 5000, 5001, 5002]
    assert row(answer, "host_memory")["Used"].high is None
    assert row(answer, "processes")["pid 100, python"].values == [GIB, 9 * GIB, GIB, GIB]


@pytest.mark.parametrize("stretch", [(), (2000, 4000), (2990, 3700), (0, SECONDS, 100)])
def test_a_gap_shows_as_one(spiky, stretch):
    answer = query(spiky, *stretch)
    node, used = answer.nodes[0], row(answer, "host_memory")["Used"]
    assert [(gap.start, gap.end) for gap in node.gaps] == [(2999, 3600)]
    assert [round(time) for time, value in zip(node.times, used.values) if value is None] == [3300]


def test_a_zoom_into_a_gap_or_past_the_end_shows_nothing_there(spiky):
    for pixels in (10, 1000):
        node = query(spiky, 3200, 3400, pixels).nodes[0]
        assert [(gap.start, gap.end) for gap in node.gaps] == [(3200, 3400)]
    node = query(spiky, 20_000, 30_000).nodes[0]
    assert not node.times and not node.gaps and not any(each.series for each in node.rows)


def test_a_long_interval_is_no_gap_but_a_dead_sampler_is(tmp_path):
    record = Record(tmp_path, interval=60)
    for time in range(0, 20_000, 60):
        record.sample(time)
    record.add(JobExited(time=30_000, status=0))
    answer = query(tmp_path)
    assert [(gap.start, gap.end) for gap in answer.nodes[0].gaps] == [(19_980, 30_000)]
    assert None not in row(answer, "host_memory")["Used"].values


@pytest.mark.parametrize(("first_sample", "gaps"), [(601, []), (700, [Stretch(600, 700)])])
def test_a_wait_in_the_queue_is_no_gap(tmp_path, first_sample, gaps):
    record = Unstarted(tmp_path)
    record.add(GpuQueued(time=0, **GPU_WAIT))
    record.starts(600)
    for time in range(first_sample, 900):
        record.sample(time)
    for pixels in (10, 1000):
        [node] = query(tmp_path, pixels=pixels).nodes
        assert (node.queue, node.gaps) == (Stretch(0, 600), gaps)
    [waiting], [working] = query(tmp_path, 100, 200).nodes, query(tmp_path, 800, 850).nodes
    assert (waiting.queue, waiting.gaps, working.queue) == (Stretch(100, 200), [], None)


def test_a_pods_wait_for_a_node_is_no_gap(tmp_path):
    Unstarted(tmp_path).add(PodPending(time=90, text="no node fits"))
    [node] = query(tmp_path).nodes
    assert (node.queue, node.gaps) == (Stretch(0, 90), [])


def test_many_short_lived_workers_still_add_up(tmp_path):
    record = Record(tmp_path)
    for key in range(1, 301):
        record.process(key, 2 * key)
        for time in (2 * key, 2 * key + 1):
            record.sample(time, GIB, {key: 3 * GIB if key == 222 else 100 * MIB})
    for pixels in (20, 1000):
        layers = row(query(tmp_path, pixels=pixels), "processes")
        assert len(layers) == 13 and peak(layers["pid 322, python"]) == 3 * GIB
        totals = {sum(filter(None, point)) for point in zip(*(layer.values for layer in layers.values()))}
        assert totals == {GIB + 100 * MIB, 4 * GIB}


def test_only_published_metrics_get_rows(tmp_path):
    def published(name, **metadata):
        gpu_node(tmp_path / name, 20, gpus=1, **metadata)
        return {each.id: each.unit for each in query(tmp_path / name).nodes[0].rows if each.kind == "metric"}

    assert tuple(published("core")) == CORE
    detailed = published("detailed", detailed=True)
    assert detailed.items() > {"shm_used": "bytes", "shm_percent": "percent", "proc_threads": "count"}.items()
    assert published("off", collect=False) == {}
    assert row(query(tmp_path / "off"), "container_memory")


def test_nodes_share_one_axis_and_markers_stand_on_it(tmp_path):
    first = gpu_node(tmp_path, 100, gpus=1, processes=3)
    late = Record(tmp_path, "node-b", first.metadata["started_at"] + 50)
    for time in range(600):
        late.sample(time, GIB + 10 * MIB * max(0, time - 200))
    for key in range(1, 6):
        late.process(key)
        late.process_ended(10, key, -signal.SIGSEGV if key == 5 else 0)
    late.add(XidReported(time=20, id=0, xid=79))
    answer = query(tmp_path, findings=late.ends(599, 0).findings)
    assert answer.duration == 649 and answer.nodes[1].times[0] == 50
    *early, growth, _ = answer.markers
    assert [(each.kind, each.time, each.count, each.is_fault) for each in early] == [
        ("exit", 60, 1, True),
        ("exit", 60, 4, False),
        ("xid", 70, 1, True),
        ("exit", 99, 1, False),
    ]
    assert "SIGSEGV" in early[0].text
    assert growth.label == "Memory growth" and 200 < growth.time < 300 and growth.node == answer.nodes[1].id
    assert [each.kind for each in query(tmp_path, 65, 75).markers] == ["xid"]


def test_a_kill_by_a_frameworks_monitor_is_marked_as_its_own(tmp_path):
    record = Record(tmp_path)
    record.process(1)
    for time in range(20):
        record.sample(time, workers={1: GIB} if time < 10 else {})
    record.prints(9.5, "Worker tcp://127.0.0.1:1 (pid=101) exceeded 95% memory budget. Restarting...\n")
    record.process_ended(10, 1, None)
    [kill] = [marker for marker in query(tmp_path).markers if marker.is_fault]
    assert (kill.kind, kill.pid, kill.time) == ("kill", 101, 9.5)
    assert kill.text.startswith("Dask's memory monitor killed")


def test_a_run_without_samples_has_an_empty_timeline(tmp_path):
    Record(tmp_path)
    assert query(tmp_path).nodes[0].times == []


@pytest.mark.parametrize(
    "bad",
    [{"start": 5, "end": 5}, {"end": math.nan}, {"start": math.inf}, {"pixels": 10**9}, {"nodes": ["../x"]}],
)
def test_nonsense_is_refused(spiky, bad):
    with pytest.raises(TachoError):
        query(spiky, **bad)
