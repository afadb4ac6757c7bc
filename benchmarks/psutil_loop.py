"""The peer: what people write themselves. Usage: psutil_loop.py PID FILE"""

import json
import sys
import time

import psutil

top = psutil.Process(int(sys.argv[1]))
with open(sys.argv[2], "w", buffering=1) as out:
    while top.is_running():
        rows = []
        for process in [top, *top.children(recursive=True)]:
            with process.oneshot():
                rows.append(
                    [
                        process.pid,
                        process.memory_info(),
                        process.cpu_times(),
                        process.status(),
                        process.num_fds(),
                    ]
                )
        out.write(json.dumps({"time": time.time(), "processes": rows}) + "\n")
        time.sleep(1)
