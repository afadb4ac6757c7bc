"""A frame of a stack, and whose code it is."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, NamedTuple

INSTALLED = re.compile(r"(.*/(?:site|dist)-packages)/([^/]+)")
STANDARD_LIBRARY = re.compile(r".*(?:/lib(?:64)?/python3\.\d+t?|/python3\d+\.zip)/")
# A cell has a hash for its name. The recorded kernel links that to one with its number.
NOTEBOOK_CELL = re.compile(r"/ipykernel_\d+/(?:\d+|cell-(\d+))\.py$")
# cloudpickle gives the last to the functions of a script that Dask or joblib sends to workers.
_OWN_WITHOUT_A_FILE = "<string>", "<stdin>", "<ipython", "<dynamic-code>"
_SAVING = re.compile(
    r"(?:^|_)(?:(?:checkpoint|ckpt|snapshot|state_dict)(?:_|$)|save(?:_model|_pretrained|_state)?$)"
)
_MAX_DEPTH, _INNER_FRAMES, _OUTER_FRAMES = 96, 48, 32
_RECOMPUTING_FILES = "/utils/checkpoint.py", "/checkpointing.py"  # activation checkpointing saves nothing
# Often built from source or installed from a wheel file, and so liable to pass for the user's own.
_WELL_KNOWN = (
    "IPython PIL _pytest accelerate apex bitsandbytes click cupy dask datasets deepspeed diffusers "
    "distributed fire flash_attn flax hydra ipykernel ipykernel_launcher jax jaxlib joblib keras "
    "lightning matplotlib numba numpy pandas peft pluggy polars pyarrow pytest pytorch_lightning ray "
    "scipy sklearn tachograph tensorflow timm torch torchaudio torchvision tornado tqdm traitlets "
    "transformer_engine transformers triton typer uvicorn vllm wandb xformers "
)


class Frame(NamedTuple):
    """One call in a stack, whether from the heap sampler, py-spy, memray or a traceback."""

    file: str
    line: int | None
    function: str
    source: str | None = None
    own: bool = False  # the user's code, as opposed to Python's or a library's


Stack = tuple[Frame, ...]  # innermost first

OMITTED = Frame("", None, "…")  # stands in a deep stack where frames were left out


class ThreadStack(NamedTuple):
    """Where one thread was."""

    name: str | None
    stack: Stack
    state: str | None = None  # as the record has it
    waits: str | None = None  # what for, in words


def frame_at(file: str, line: int | None, function: str) -> Frame:
    """A frame that is judged by its path alone, as it must be away from the job's machine."""
    return Frame(file, line, function, own=is_own_code(file))


def threads_of(stored: list[dict[str, Any]]) -> list[ThreadStack]:
    """The threads of a `stacks` event, or of py-spy's dump."""
    return [ThreadStack(it["name"], tuple(frame_at(*frame) for frame in it["frames"])) for it in stored]


def is_own_code(file: str, is_own_package: Callable[[str, str], bool] = lambda site, top: False) -> bool:
    """Whether a file is the user's own code.

    Only the job's machine can tell of an installed file. There, `is_own_package` is asked about the
    site-packages folder and the name in it.
    """
    if not file or file.startswith("<"):
        return file.startswith(_OWN_WITHOUT_A_FILE)
    if installed := INSTALLED.match(file):
        return not is_well_known(installed[2].removesuffix(".py")) and is_own_package(*installed.groups())
    return not STANDARD_LIBRARY.match(file)


def own_frame(stack: Stack) -> Frame | None:
    """The innermost frame of the user's own code, or else of the installed program that was run."""
    frames = [frame for frame in stack if frame.file]
    # The code of `python -c` has no callers. What `exec` compiles is told apart by having some.
    is_typed = bool(frames) and frames[-1].file == "<string>" and not _is_spawned_worker(frames)
    own = [frame for frame in frames if frame.own and (is_typed or frame.file != "<string>")]
    # `python -m` and a launcher in bin/ only start the user's program, wherever it was installed from.
    program = next(filter(None, (package_of(frame.file) for frame in reversed(frames))), None)
    if program and not is_well_known(program) and all(is_launcher(frame) for frame in own):
        own = [frame for frame in frames if package_of(frame.file) == program]
    return next(iter(own), None)


def frame_to_name(stack: Stack) -> Frame | None:
    """The frame that stands for a stack: the user's own, or else the innermost that has a file."""
    return own_frame(stack) or next((frame for frame in stack if frame.file), None)


def shortened(stack: Stack) -> Stack:
    """A very deep stack keeps both ends, and between them the innermost frame of the user's own code."""
    if len(stack) <= _MAX_DEPTH:
        return stack
    inner, middle, outer = stack[:_INNER_FRAMES], stack[_INNER_FRAMES:-_OUTER_FRAMES], stack[-_OUTER_FRAMES:]
    own = next((frame for frame in middle if frame.own), None)
    return (*inner, *((OMITTED, own) if own else ()), OMITTED, *outer)


def is_importing(stack: Stack) -> bool:
    """Whether a library's module is being run for the first time, and not as the program."""
    for frame, caller in zip(stack, stack[1:]):
        if frame.file.startswith("<"):
            continue
        if frame.own:
            return False
        if frame.function == "<module>":
            return caller.function != "_run_code"
    return False


def is_saving(stack: Stack) -> bool:
    """Whether it is copying or serializing state, as for a checkpoint. Only the names can tell."""
    return any(
        _SAVING.search(frame.function) and not frame.file.endswith(_RECOMPUTING_FILES) for frame in stack
    )


def package_of(file: str) -> str | None:
    """The top-level package of an installed file."""
    found = INSTALLED.match(file)
    return found[2].removesuffix(".py") if found else None


def is_well_known(package: str) -> bool:
    return package in _WELL_KNOWN.split()


def is_launcher(frame: Frame) -> bool:
    return frame.function == "<module>" and frame.file.rpartition("/")[0].endswith("/bin")


def _is_spawned_worker(frames: list[Frame]) -> bool:
    """Multiprocessing starts such a worker from a line of `python -c` that the user never wrote."""
    return len(frames) > 1 and "/multiprocessing/" in frames[-2].file
