"""Parsing the kernel's log."""

from tachograph.common.units import MIB
from tachograph.system.kernel_log import KernelLogParser


def test_a_kill_whose_details_the_kernel_left_out_borrows_none():
    lines = [
        "python invoked oom-killer: gfp_mask=0xcc0(GFP_KERNEL), order=0, oom_score_adj=0",
        "memory: usage 1024kB, limit 1024kB, failcnt 9",
        "oom-kill:constraint=CONSTRAINT_MEMCG,nodemask=(null),oom_memcg=/a,task_memcg=/a/b,task=x,pid=7,uid=0",
        *(
            f"Memory cgroup out of memory: Killed process {pid} (a) b) "
            "total-vm:9kB, anon-rss:3kB, file-rss:5kB, shmem-rss:1kB"
            for pid in (7, 8)
        ),
    ]
    parser = KernelLogParser()
    first, second = filter(None, (parser.feed(f"3,1,5000000,-;{line}\n") for line in lines))
    assert (first.cgroup, first.event.limit, first.event.name, first.event.resident) == (
        "/a/b",
        MIB,
        "a) b",
        4096,
    )
    assert (second.cgroup, second.event.limit) == (None, None)
    assert parser.feed(f"12,1,5000000,-;{lines[-1]}\n") is None  # written by a program
