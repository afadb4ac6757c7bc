from tachograph.common.units import GIB
from tachograph.record.events import GpuFound, XidReported
from tachograph.record.tables import Gpu, Host
from tests.helpers.long_records import gpu_node
from tests.helpers.records import Record
from tests.helpers.timeline import query


def node(folder, name, seconds=600, **options):
    return gpu_node(folder, seconds, name, processes=2, **options)


def order(answer):
    return [(each.name, each.reason) for each in answer.heat_map.nodes if each.reason]


def test_it_takes_over_past_16_gpus(tmp_path):
    node(tmp_path, "a"), node(tmp_path, "b"), node(tmp_path, "b")  # two recorders see the same GPUs
    answer = query(tmp_path)
    assert (answer.gpu_count, answer.heat_map, len(answer.nodes)) == (16, None, 3)
    node(tmp_path, "c", gpus=1)
    answer = query(tmp_path)
    assert sorted(len(each.rows) for each in answer.heat_map.nodes) == [3, 10, 10]
    assert [each.id for each in answer.nodes] == [answer.heat_map.nodes[0].id] and order(answer) == []
    chosen = [each.id for each in answer.heat_map.nodes[1:]]
    assert [each.id for each in query(tmp_path, nodes=chosen).nodes] == chosen


def test_outlying_nodes_come_first_and_say_why(tmp_path):
    for name in "abcd":
        node(tmp_path, name).process_ended(5, 1, 1)
    node(tmp_path, "slow", utilization=30)
    node(tmp_path, "gone", seconds=450)
    node(tmp_path, "broken").add(XidReported(time=300, id=3, xid=79))
    (first, fault), (second, slowness), (third, absence) = order(query(tmp_path))
    assert (first, second, third) == ("broken", "slow", "gone")
    assert "Xid 79" in fault and "below the median" in slowness and "unknown 2" in absence
    assert [name for name, _ in order(query(tmp_path, 10, 200))] == ["slow"]


def test_one_sample_of_full_memory_shows_at_every_zoom_and_gaps_stay_empty(tmp_path):
    for name in "abc":
        node(tmp_path, name, gpus=8)
    record = Record(tmp_path, "spiking")
    record.add(GpuFound(time=0, id=0, uuid="GPU-x", name="H100"))
    for time in [*range(400), *range(500, 600)]:
        gpu = Gpu(90, memory_used=(80 if time == 333 else 60) * GIB, memory_total=80 * GIB)
        host = Host(memory_total=100 * GIB, memory_available=(1 if time == 333 else 78) * GIB)
        record.sample(time, more={Gpu: {0: gpu}, Host: {0: host}})
    for stretch in ((), (0, 599, 10), (300, 550), (330, 340), (332.9, 333.1)):
        heat = query(tmp_path, *stretch, measure="gpu_memory").heat_map
        gpu, host, _ = next(each.rows for each in heat.nodes if each.name == "spiking")
        assert heat.nodes[0].name == "spiking"
        assert (max(filter(None, gpu.values)), max(filter(None, host.values))) == (100, 99)
        empty = {time for time, value in zip(heat.times, host.values) if value is None}
        half = (heat.times[1] - heat.times[0]) / 2
        assert empty == {time for time in heat.times if 399 + half < time <= 500 - half}


def test_nodes_without_samples_or_gpus_and_stretches_outside_the_run(tmp_path):
    for number in range(17):
        record = Record(tmp_path, f"node-{number}", started_at=1_700_000_000 + 5000 * number)
        for time in range(0, 9000 * (number % 3), 4500):
            record.sample(time)
    for stretch in ((), (-50, -1), (10**6, 10**7), (0, 9e8, 10), (5000, 5000.0001)):
        heat = query(tmp_path, *stretch).heat_map
        assert len(heat.nodes) == 17
        assert {len(row.values) for each in heat.nodes for row in each.rows} == {len(heat.times)}
