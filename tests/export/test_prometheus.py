import os
import subprocess
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from tachograph.common.units import GIB
from tachograph.export.prometheus import exposition
from tachograph.record.events import DiskFound, GpuFound
from tachograph.record.run import StoredRun
from tachograph.record.tables import Disk, Gpu
from tests.helpers import needs
from tests.helpers.command import python, until
from tests.helpers.long_records import gpu_node
from tests.helpers.records import Record

PROMTOOL = needs.RIGS / "promtool"


def scrape(home):
    """The samples of one scrape, once promtool has checked it."""
    text = exposition(StoredRun.open(folder) for folder in home.glob("runs/*"))
    checked = subprocess.run([needs.program(PROMTOOL), "check", "metrics"], input=text, capture_output=True)
    assert (checked.returncode, checked.stderr) == (0, b"")
    samples = [each for family in text_string_to_metric_families(text.decode()) for each in family.samples]
    assert len({(each.name, *sorted(each.labels.items())) for each in samples}) == len(samples)
    return samples


def values(samples, name, label="run"):
    return {each.labels.get(label): each.value for each in samples if each.name == f"tacho_{name}"}


def written_at(record, time):
    for path in Path(record.folder).iterdir():
        os.utime(path, (time, time))


def test_a_real_live_run(tacho):
    tacho.start("run", "--detailed", "--run-id", "live", "--", *python("import time; time.sleep(100)"))
    tacho.sampled()
    samples = until(lambda: values(found := scrape(tacho.home), "proc_rss_anon_bytes") and found)
    assert values(samples, "run_running") == {"live": 1} == values(samples, "proc_threads")
    assert (
        values(samples, "host_memory_total_bytes")["live"]
        > values(samples, "proc_rss_anon_bytes")["live"]
        > 0
    )


def test_units_are_prometheus_own_and_names_stay_text(tacho):
    for _ in range(2):
        record = Record(tacho.home / "runs" / "live", 'a"\\\n}\udcff')
        record.add(GpuFound(time=0, id=0, uuid="GPU-a", name="H100"))
        record.add(DiskFound(time=0, id=0, mount="/data"))
        for time in range(3):
            gpu = Gpu(time, 1, GIB, 250_500, 60, 1980, GIB, 0, 1, 80 * GIB, 700_000, 1980)
            more = {Gpu: {0: gpu}, Disk: {0: Disk(5, 6, 7)}}
            record.sample(time, cgroup={"cpu_throttled_usec": 1_500_000}, more=more)
        written_at(record, 2**32)  # so that it stays live however long this takes
    samples = scrape(tacho.home)
    assert values(samples, "gpu_utilization_percent", "uuid") == {"GPU-a": 2}
    assert values(samples, "gpu_power_watts", "node") == {'a"\\\n}\\udcff': 250.5}
    assert values(samples, "cgroup_cpu_throttled_seconds_total") == {"live": 1.5}
    assert values(samples, "host_disk_free_bytes", "mount") == {"/data": 5}


def test_an_ended_run_tells_its_cause_for_a_while_but_no_longer_its_use(tacho):
    runs = tacho.home / "runs"
    gpu_node(runs / "recent", 5, status=3)
    written_at(gpu_node(runs / "old", 5), 0)
    Path(gpu_node(runs / "damaged", 5).folder, "recorder.json").write_text("{")
    samples = scrape(tacho.home)
    assert values(samples, "run_cause", "cause") == {"error": 1}
    assert values(samples, "run_exit_code") == {"recent": 3}
    assert values(samples, "cgroup_oom_kill_total") == {"recent": 0}
    assert values(samples, "gpu_utilization_percent") == {}
    assert values(samples, "runs_unreadable") == {None: 1}
