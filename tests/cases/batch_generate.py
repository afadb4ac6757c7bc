"""Generate answers with an inference engine (the engine's messages are replayed)."""

import multiprocessing
import os
import sys
import time
import traceback

REFUSAL = "One request needs 16.0 GiB of KV cache and 5.2 GiB is free: lower `max_model_len`."
GOODBYE = (
    "Warning: WARNING: destroy_process_group() was not called before program exit, which can leak resources."
)


def log(text, level="", file=sys.stdout):
    for line in text.splitlines():
        print(f"(EngineCore_DP0 pid={os.getpid()}) {level}{line}", file=file, flush=True)


def engine_core():
    log("Model loading took 14.9889 GiB and 3.1 seconds", "INFO 01-01 10:00:00 [gpu_model_runner.py:2653] ")
    time.sleep(3)
    try:
        raise ValueError(REFUSAL)
    except ValueError:
        log("EngineCore failed to start.\n" + traceback.format_exc(), "ERROR 01-01 10:00:03 [core.py:708] ")
        log("Process EngineCore_DP0:\n" + traceback.format_exc(), file=sys.stderr)
    print(
        f"[rank0]:[W101 10:00:03.000000000 ProcessGroupNCCL.cpp:1553] {GOODBYE} (function operator())",
        file=sys.stderr,
    )
    time.sleep(1)
    sys.exit(1)


def start_engine():
    core = multiprocessing.Process(target=engine_core)
    core.start()
    core.join()
    if core.exitcode:
        raise RuntimeError("Engine core initialization failed. See root cause above. Failed core proc(s): {}")


if __name__ == "__main__":
    start_engine()
