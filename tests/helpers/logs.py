"""What Python, its launchers and GPU libraries print as they fail, in the forms that their sources have."""

import textwrap

CAUSED = "\nThe above exception was the direct cause of the following exception:\n\n"
WHILE_HANDLING = "\nDuring handling of the above exception, another exception occurred:\n\n"
OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"
BAD_LABEL = "KeyError: 'label'"
CLOSED = "RuntimeError: [../gloo/transport/tcp/pair.cc:553] Connection closed by peer [127.0.0.1]:5847"
LIBRARY_FILES = {
    "_bootstrap": "/usr/lib/python3.12/multiprocessing/process.py",
    "_bootstrap_inner": "/usr/lib/python3.12/threading.py",
    "_run_module_as_main": "<frozen runpy>",
}


def raised(error, *functions):
    """A traceback through those functions, outermost first."""
    frames = (
        f'  File "{LIBRARY_FILES.get(name, "/app/train.py")}", line {line}, in {name}\n    call_{line}()\n'
        for line, name in enumerate(functions, 1)
    )
    return f"Traceback (most recent call last):\n{''.join(frames)}{error}\n"


def uncaught(error, function="step"):
    return raised(error, "<module>", function)


def logged(error, function="step"):
    return raised(error, "main", function)


def in_a_child(error, function="step"):
    return "Process Process-1:\n" + raised(error, "_bootstrap", function)


def labelled(label, text):
    return textwrap.indent(text, label, lambda line: True)


def of_rank(rank, text):
    return labelled(f"[rank{rank}]: ", text)


def by_vllm(name, pid, text):
    """Its logger repeats the prefix on every line."""
    return labelled(f"({name} pid={pid}) ERROR 01-01 10:00:03 [core.py:708] ", text).replace("\n", "\r\n")


def by_torchrun(rank, pid, code=1, recorded=None):
    """`recorded` is the traceback that a rank leaves in its error file."""
    said = recorded.replace("\n", "\n  ") if recorded else "To enable traceback see: errors.html"
    return (
        'Traceback (most recent call last):\n  File "/venv/bin/torchrun", line 8, in <module>\n'
        "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: \n"
        f"{'=' * 60}\ntrain.py FAILED\n{'-' * 60}\nFailures:\n  <NO_OTHER_FAILURES>\n{'-' * 60}\n"
        f"Root Cause (first observed failure):\n[0]:\n  rank      : {rank} (local_rank: {rank})\n"
        f"  exitcode  : {code} (pid: {pid}) \n  traceback : {said}\n{'=' * 60}\n"
    )


def by_deepspeed(local_rank, code=1):
    return (
        "[2026-01-01 10:00:00,894] [INFO] [launch.py:253:sigkill_handler] Killing subprocess 101\n"
        "[2026-01-01 10:00:00,900] [ERROR] [launch.py:259:sigkill_handler] "
        f"['python', '-u', 'train.py', '--local_rank={local_rank}'] exits with return code = {code}\n"
    )


def by_lightning(rank, pid, code=1):
    return (
        f"[rank: {rank}] Child process with PID {pid} terminated with code {code}. "
        "Forcefully terminating all other processes to avoid zombies\n"
    )


def device_assertions(count=64):
    kernel = "/pytorch/aten/src/ATen/native/cuda/Loss.cu:250: nll_loss_forward_reduce_cuda_kernel_2d"
    line = kernel + ": block: [0,0,0], thread: [{},0,0] Assertion `t >= 0 && t < n_classes` failed.\n"
    return "".join(map(line.format, range(count)))
