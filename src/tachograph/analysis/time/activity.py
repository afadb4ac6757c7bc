"""What kind of work a stack stands for. Only names can tell, so this is where they are listed."""

from __future__ import annotations

import re
from enum import Enum, IntFlag, auto
from functools import lru_cache
from itertools import takewhile

from tachograph.record.frames import Frame, Stack, is_importing, is_saving


class Activity(str, Enum):
    """What a main thread was doing."""

    STARTING = "starting"  # imports and compilation
    EVALUATING = "evaluating"
    SAVING = "saving"
    DATA = "data"  # getting the next batch, in whatever way
    PEERS = "peers"  # in a collective
    BACKWARD = "backward"  # where gradients are exchanged, and on a GPU where other threads do the work
    SYNCING = "syncing"  # at a call that waits for a GPU, if the job has one
    DELEGATING = "delegating"  # in the machinery of threads, pools and child processes
    OTHER = "other"

    __hash__ = str.__hash__  # an Enum's own is far slower


class _Sign(IntFlag):
    COMPILING = auto()
    COLLECTIVE = auto()
    EVALUATING = auto()
    SAVING = auto()
    LOADING = auto()
    MODEL = auto()
    DELEGATING = auto()
    SERVING = auto()


_CACHED_FRAMES, _CACHED_FILES = 2048, 512
_BY_FILE = {
    _Sign.COMPILING: r"/torch/(_dynamo/convert_frame|_inductor/(compile_fx|codecache|async_compile))\.py"
    r"|/cpp_extension\.py|/triton/(compiler/|runtime/autotuner)|/jax/_src/compiler\.py|/numba/core/compiler",
    _Sign.COLLECTIVE: r"/torch/distributed/(distributed_c10d|c10d_logger|_functional_collectives)\.py"
    r"|/torch/distributed/rendezvous\.py|/deepspeed/comm/|/horovod/|/mpi4py/",
    _Sign.EVALUATING: r"/loops/evaluation_loop\.py",
    _Sign.LOADING: r"/torch/utils/data/|/torchdata/|/accelerate/data_loader\.py|/webdataset/"
    r"|/datasets/iterable_dataset\.py|/tensorflow/python/data/|/nvidia/dali/|/grain/|/litdata/"
    r"|/ray/data/iterator\.py",
    _Sign.DELEGATING: r"/(multiprocessing|concurrent/futures|distributed/elastic|joblib|launcher)/"
    r"|/python3[\d.t]+/(subprocess|threading|queue)\.py|/ray/_private/worker\.py",
    _Sign.SERVING: r"/(asyncio/base_events|socketserver|bdb)\.py|/(_pyrepl|prompt_toolkit|ipykernel)/",
}
_GETS_A_BATCH = re.compile(r"__getitems?__|__next__|_?(get|next|load|read|fetch)_(next_)?(mini)?batch(es)?")
_TAKES_A_BATCH = re.compile(
    r"for ([^:]*\bbatch\b[^:]* in |[^:]* in [^:]*(loader|batches|dataset|data_?iter|samples|examples)[^:]*:$)"
    r"|[^=]*\bbatch\b[^=]*= (next\(|[\w.]+\.get\()|[^=]*= next\(\w*(loader|batches|data)"
)
_EVALUATES = re.compile(r"(^|_)(eval|evaluate|evaluation|val|valid|validate|validation)(_|$)")
_AWAITS_PEERS = re.compile(r"\.is_completed\(|\b(work|handle|req|request)s?(\[\w+\])?\.wait\(")
_EXCHANGES = "/torch/nn/parallel/distributed.py", "/torch/autograd/graph.py", "/torch/autograd/__init__.py"
_SYNCS = re.compile(
    r"\.(item|cpu|cuda|tolist|numpy|to|copy_|nonzero|synchronize|block_until_ready)\(|\bfloat\(|device_get\("
)
_SYNCING_FUNCTIONS = "synchronize", "__format__", "_maybe_opt_step", "block_until_ready"


def activity_of(stack: Stack) -> Activity:
    signs = list(map(_signs_of, stack))
    found = 0
    for sign in signs:
        found |= sign
    if not stack or found & _Sign.COMPILING or is_importing(stack):
        return Activity.STARTING
    if found & _Sign.COLLECTIVE or _AWAITS_PEERS.search(stack[0].source or ""):
        return Activity.PEERS
    if found & _Sign.EVALUATING:
        return Activity.EVALUATING
    if found & _Sign.SAVING:
        return Activity.SAVING
    if found & _Sign.LOADING and not runs_a_model(stack):
        return Activity.DATA
    if stack[0].file.endswith(_EXCHANGES):
        return Activity.BACKWARD
    if stack[0].function in _SYNCING_FUNCTIONS or (stack[0].own and _SYNCS.search(stack[0].source or "")):
        return Activity.SYNCING
    is_delegating = any(_signs_of(frame) & _Sign.DELEGATING for frame in _libraries(stack)[:3])
    return Activity.DELEGATING if is_delegating else Activity.OTHER


def awaits_requests(stack: Stack) -> bool:
    """Whether it is a prompt, a debugger, a notebook or a server, with nothing to do."""
    return not stack or any(_signs_of(frame) & _Sign.SERVING for frame in _libraries(stack))


def runs_a_model(stack: Stack) -> bool:
    """Whether the loop has called a model. A dataset's transforms are modules too, inside a loader."""
    signs = (_signs_of(frame) & (_Sign.LOADING | _Sign.MODEL) for frame in reversed(stack))
    return next(filter(None, signs), 0) == _Sign.MODEL


def _libraries(stack: Stack) -> Stack:
    """The frames inside the user's own innermost."""
    return tuple(takewhile(lambda frame: not frame.own, stack))


@lru_cache(maxsize=_CACHED_FRAMES)
def _signs_of(frame: Frame) -> int:
    signs = _signs_of_file(frame.file) if not frame.own else 0
    # The Trainer passes through `_maybe_log_save_evaluate` at every step.
    is_trainers = frame.file.endswith("/transformers/trainer.py") and not frame.function.startswith("_maybe")
    if (frame.own or is_trainers) and _EVALUATES.search(frame.function):
        signs |= _Sign.EVALUATING
    if frame.own and (_GETS_A_BATCH.fullmatch(frame.function) or _TAKES_A_BATCH.match(frame.source or "")):
        signs |= _Sign.LOADING
    if frame.function == "_call_impl":
        signs |= _Sign.MODEL
    return int(signs | _Sign.SAVING if is_saving((frame,)) else signs)


@lru_cache(maxsize=_CACHED_FILES)
def _signs_of_file(file: str) -> int:
    return sum(sign for sign, pattern in _BY_FILE.items() if re.search(pattern, file))
