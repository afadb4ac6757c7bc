"""The layouts of hosts that cannot run here, as trees of plain files. The guest has a real v2."""

import pytest

from tachograph.common.units import GIB
from tachograph.system import cgroups
from tachograph.system.cgroup_reader import CgroupReader

V2_MOUNT = "1 0 0:1 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n"
UNLIMITED_V1 = 9223372036854771712


@pytest.fixture
def read(tmp_path):
    def read(memberships, mounts, folders):
        (tmp_path / "proc/self").mkdir(parents=True)
        (tmp_path / "proc/self/cgroup").write_text(memberships)
        (tmp_path / "proc/self/mountinfo").write_text(mounts)
        for folder, files in folders.items():
            path = tmp_path / "sys/fs/cgroup" / folder
            path.mkdir(parents=True, exist_ok=True)
            for name, content in {"cgroup.procs": "", **files}.items():
                (path / name).write_text(f"{content}\n")
        return CgroupReader(cgroups.locate(root=str(tmp_path))).read()

    return read


def v2(limit="max", current=GIB, cache=0, kills=0, **more):
    return {
        "cgroup.controllers": "cpu memory pids",
        "cgroup.events": "",
        "memory.max": limit,
        "memory.current": current,
        "memory.stat": f"anon {current - cache}\nfile {cache}\nshmem 0\nfile_mapped 7\ninactive_file {cache}",
        "memory.events": f"low 0\nmax 5\noom 0\noom_kill {kills}\noom_group_kill 0",
        **{name.replace("_", "."): content for name, content in more.items()},
    }


def v1(limit=UNLIMITED_V1, usage=GIB, inherited=None, kills=0):
    return {
        "memory.limit_in_bytes": limit,
        "memory.usage_in_bytes": usage,
        "memory.max_usage_in_bytes": usage + 1,
        "memory.oom_control": f"oom_kill_disable 0\nunder_oom 0\noom_kill {kills}",
        "memory.stat": f"rss 1\nhierarchical_memory_limit {inherited or limit}\ntotal_rss {usage}\n"
        "total_rss_huge 3\ntotal_inactive_file 0",
    }


def test_docker_on_v2(read):
    files = v2(
        2 * GIB, cache=GIB // 4, cpu_max="150000 100000", cpu_stat="nr_throttled 3\nthrottled_usec 900"
    )
    pressure = {"memory.pressure": "some avg10=0.00 total=77\nfull avg10=0.00 total=5", "memory.peak": 12}
    cgroup = read("0::/\n", V2_MOUNT, {"": files | pressure})
    assert (cgroup.memory_max, cgroup.working_set, cgroup.memory_peak) == (2 * GIB, GIB * 3 // 4, 12)
    assert (cgroup.quota_cpus, cgroup.cpu_throttled_usec, cgroup.pressure_memory_usec) == (1.5, 900, 77)
    assert (cgroup.pids_max, cgroup.memory_swap) == (None, None)


def test_docker_on_v1_mounts_only_its_own_part(read):
    mounts = (
        "1 0 0:1 /docker/abc /sys/fs/cgroup/memory ro master:1 - cgroup cgroup rw,memory\n"
        "2 0 0:2 /docker/abc /sys/fs/cgroup/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct\n"
        "3 0 0:3 /docker/abc /sys/fs/cgroup/cpuset ro - cgroup cgroup rw,cpuset\n"
    )
    cpu = {
        "cpu.cfs_quota_us": 50000,
        "cpu.cfs_period_us": 100000,
        "cpu.stat": "throttled_time 7000",
        "cpuacct.usage": 9000,
    }
    folders = {"memory": v1(inherited=4 * GIB, kills=2), "cpu,cpuacct": cpu, "cpuset": {}}
    cgroup = read("4:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc\n2:cpuset:/docker/abc\n", mounts, folders)
    assert (cgroup.memory_max, cgroup.memory_anon, cgroup.oom_kill) == (4 * GIB, GIB, 2)
    assert (cgroup.quota_cpus, cgroup.cpu_throttled_usec, cgroup.cpu_usage_usec) == (0.5, 7, 9)


@pytest.mark.parametrize(("pod_cache", "limit"), [(0, 10 * GIB), (6 * GIB, 4 * GIB)])
def test_kubernetes_the_limit_with_least_room_counts_and_cache_is_room(read, pod_cache, limit):
    folders = {
        "": {"cgroup.controllers": "cpu memory pids"},
        "kubepods": v2(100 * GIB, 50 * GIB, kills=9),
        "kubepods/pod": v2(10 * GIB, 9 * GIB, pod_cache, kills=3, pids_max=100, pids_current=90),
        "kubepods/pod/main": v2(4 * GIB, GIB, kills=1, pids_max=50, pids_current=5),
    }
    cgroup = read("0::/kubepods/pod/main\n", V2_MOUNT, folders)
    assert (cgroup.memory_max, cgroup.oom_kill, cgroup.pids_max, cgroup.pids_current) == (limit, 1, 100, 90)


def test_slurm_on_a_hybrid_host(read):
    mounts = (
        "1 0 0:1 / /sys/fs/cgroup/mem\\040ory rw - cgroup cgroup rw,memory\n"
        "2 0 0:2 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n"
    )
    job = "mem ory/slurm/uid_1/job_7"
    folders = {
        job: v1(8 * GIB, 6 * GIB),
        f"{job}/step_0": v1(8 * GIB, 2 * GIB),
        f"{job}/step_0/task_0": v1(inherited=8 * GIB, kills=1),
        "unified": {"cgroup.controllers": ""},
        "unified/slurmd": {"cgroup.events": "", "io.pressure": "some total=4"},
    }
    cgroup = read("4:memory:/slurm/uid_1/job_7/step_0/task_0\n0::/slurmd\n", mounts, folders)
    assert (cgroup.memory_max, cgroup.memory_current, cgroup.memory_level) == (8 * GIB, 6 * GIB, 2)
    assert (cgroup.oom_kill, cgroup.pressure_io_usec) == (1, 4)


def test_slurm_on_v2_where_the_leaf_has_no_memory_controller(read):
    folders = {
        "": {"cgroup.controllers": "memory"},
        "scope/s5K1": v2(8 * GIB, kills=1),
        "scope/s5K1/step_0/user": {},
    }
    cgroup = read("0::/scope/s5K1/step_0/user\n", V2_MOUNT, folders)
    assert (cgroup.memory_max, cgroup.oom_kill) == (8 * GIB, 1)


def test_a_mount_that_does_not_reach_our_cgroup_is_not_mistaken_for_it(read):
    cgroup = read("0::/../other\n", V2_MOUNT, {"": v2(GIB)})
    assert set(cgroup) == {None}
