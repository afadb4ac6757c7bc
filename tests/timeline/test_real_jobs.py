"""The timeline of a real job."""

from tachograph.common.units import MIB
from tests.helpers.command import python
from tests.helpers.timeline import peak, query, row


def test_a_real_kill_is_marked_where_memory_met_the_limit(tacho, confine):
    job = """
        import time, tachograph
        tachograph.mark("loading")
        input()
        held = [(b"x" * (4 << 20), time.sleep(0.03)) for _ in range(100)]
    """
    running = tacho.start("run", "--", *python(job), within=confine(memory="200Mi"))
    tacho.sampled(3)
    running.communicate("\n")
    assert running.returncode == 137
    answer = query(next(tacho.home.glob("runs/*")))
    mark, kill = [each for each in answer.markers if each.kind == "mark" or each.is_fault]
    assert (mark.text, kill.kind, kill.pid) == ("loading", "kill", tacho.started()["pid"])
    assert 0 < mark.time < kill.time <= answer.duration
    container = row(answer, "container_memory")
    assert 0 < peak(container["Anonymous"]) <= peak(container["Limit"]) == 200 * MIB
