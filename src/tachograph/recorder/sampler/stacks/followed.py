"""Keeps the stack reader's list of threads in step with the job's processes."""

from __future__ import annotations

import itertools
import math
import resource
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from tachograph.record.stack_writer import NameWriter
from tachograph.record.stacks import Thread
from tachograph.recorder.sampler.probes.member import Member
from tachograph.stacks import interpreter
from tachograph.stacks.interpreter import Interpreter, Memory, UnknownPython
from tachograph.stacks.library import MAX_THREADS, Reader, Target
from tachograph.stacks.scheduling import Scheduling
from tachograph.system import procfs

_MAX_THREADS_EACH = 64
_MAX_SEARCHES = 32  # for an interpreter, in one batch
_MIN_RETRY_SECONDS, _MAX_SEARCHES_EACH = 0.2, 8  # a program may load Python a little after its start
_REFUSALS = 3  # a process that has only just started has not yet given its permission
_MIN_OTHERS_SECONDS = 1  # for which a program that is not Python must live, to be worth following
_MIN_LIST_SECONDS, _MAX_LIST_SECONDS = 0.2, 30
_DESCRIPTORS_SHARE = 1 / 8  # of our limit; the processes' probe needs the rest
# In ticks. Workers are many, and between them they are sampled often enough.
_MAIN_APART, _WORKER_APART, _OTHER_APART = 1, 4, 6
_YOUNG_SECONDS = 60  # of the run, in which workers count as main threads, for the sake of short runs

_UNKNOWN = "this Python is not CPython 3.10 to 3.15 with the GIL"
_REMEDIES = {
    procfs.ANCESTORS_ONLY: "Yama allows it only for a process that has the heap sampler's library: run the "
    "job with `tacho run` and without --no-heap, or give tacho CAP_SYS_PTRACE",
    2: "kernel.yama.ptrace_scope is 2: set it to 1, or give tacho CAP_SYS_PTRACE",
    3: "kernel.yama.ptrace_scope is 3, which forbids it: set it to 1 and reboot",
}
_REMEDY = "it runs as another user, or may not be traced: give tacho CAP_SYS_PTRACE"


@dataclass
class Followed:
    """One of the job's processes."""

    member: Member
    program: tuple[str, bool]  # its name, and whether it is a plain fork. An exec changes one, as a rule.
    found_at: float
    image: int
    scheduling: Scheduling
    python: Interpreter | None = None
    memory: Memory | None = None
    targets: dict[int, Target] = field(default_factory=dict)  # by tid
    searches: int = 0
    refusals: int = 0
    due: float = 0
    listed: tuple[int, int] = (0, -1)  # its threads and CPU time then


class FollowedThreads:
    """Finds each process's interpreter, and has the reader follow its threads."""

    def __init__(self, reader: Reader, names: NameWriter, on_unseen: Callable[[str], None]) -> None:
        self.processes: dict[int, Followed] = {}  # by their keys
        self.threads: dict[int, tuple[Followed, Target]] = {}  # by their numbers in the record
        self.ended: list[int] = []  # numbers, for the caller to take
        self._reader = reader
        self._names = names
        self._on_unseen = on_unseen
        self._images = itertools.count(1)
        self._max_descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0] * _DESCRIPTORS_SHARE

    def update(self, members: Mapping[int, Member], now: float) -> None:
        living = {member.key: member for member in members.values()}
        for key, process in list(self.processes.items()):
            if key not in living or (not process.python and process.program != _program(living[key])):
                self._forget(process)
        searches = _MAX_SEARCHES
        for key, member in living.items():
            if key not in self.processes:
                self.processes[key] = Followed(
                    member, _program(member), now, next(self._images), Scheduling(member.pid)
                )
            process = self.processes[key]
            if not process.python and now >= process.due and searches:
                searches -= 1
                self._search(process, now)
            if process.python:
                self._list(process, now)
            elif not process.targets and now - process.found_at >= _MIN_OTHERS_SECONDS:
                self._follow(process, member.pid, 0)

    def drop(self, number: int) -> None:
        process, target = self.threads.pop(number)
        del process.targets[target.tid]
        self._reader.drop(target)
        self.ended.append(number)

    def _forget(self, process: Followed) -> None:
        self._drop_threads(process)
        if process.memory:
            process.memory.close()
        del self.processes[process.member.key]

    def _drop_threads(self, process: Followed) -> None:
        for target in list(process.targets.values()):
            self.drop(target.number)

    def _search(self, process: Followed, now: float) -> None:
        member, process.searches = process.member, process.searches + 1
        is_last = process.searches >= _MAX_SEARCHES_EACH
        process.due = math.inf if is_last else now + _MIN_RETRY_SECONDS * 2 ** (process.searches - 1)
        if sum(1 for it in self.processes.values() if it.memory) >= self._max_descriptors:
            return
        memory = None
        try:
            if symbols := interpreter.python_symbols(member.pid):
                memory = Memory(member.pid)
                found = interpreter.interpreter_in(memory, symbols)
                if not self._reader.knows(found):
                    raise UnknownPython
                self._drop_threads(process)
                process.python, process.memory, process.due, memory = found, memory, now, None
        except UnknownPython:
            process.due = math.inf
            self._on_unseen(f"pid {member.pid}: {_UNKNOWN}")
        except PermissionError:
            process.refusals += 1
            if process.refusals == _REFUSALS and member.stat.name.startswith(("python", "pt_")):
                self._on_unseen(f"pid {member.pid}: {_REMEDIES.get(procfs.yama_scope(), _REMEDY)}")
        except OSError:
            pass  # it is ending, or has called exec
        if memory:
            memory.close()

    def _list(self, process: Followed, now: float) -> None:
        assert process.python and process.memory
        member, (threads, cpu_ms) = process.member, process.listed
        has_changed = member.stat.threads != threads or process.program != _program(member)
        if not has_changed and process.targets and (now < process.due or member.stat.cpu_ms == cpu_ms):
            return
        process.program, process.listed = _program(member), (member.stat.threads, member.stat.cpu_ms)
        process.due = now + min(max(_MIN_LIST_SECONDS, now - process.found_at), _MAX_LIST_SECONDS)
        try:
            process.memory.read(process.python.runtime, 1)
        except OSError:  # it has called exec
            self._forget(process)
            return
        with suppress(OSError):  # a thread has ended meanwhile
            states = interpreter.thread_states(process.memory, process.python, member.pid)
            for target in [it for tid, it in process.targets.items() if tid not in states]:
                self.drop(target.number)
            for tid, state in itertools.islice(states.items(), _MAX_THREADS_EACH):
                if followed := process.targets.get(tid) or self._follow(process, tid, state):
                    followed.thread_state, followed.ticks_apart = state, _ticks_apart(member, tid, now)

    def _follow(self, process: Followed, tid: int, state: int) -> Target | None:
        pid, count = process.member.pid, self._reader.thread_count
        if count >= (MAX_THREADS if tid == pid and process.python else MAX_THREADS // 2):
            return None
        name = procfs.of_process(pid, f"task/{tid}/comm").decode(errors="replace").strip()
        own_name = name if name != process.member.stat.name else None
        number = self._names.thread(Thread(process.member.key, tid, own_name, tid == pid))
        memory, keeps_open = process.memory.fd if process.memory else 0, 2 * count < self._max_descriptors
        fields = process.image, pid, tid, memory, keeps_open, *(process.python or Interpreter())
        process.targets[tid] = target = self._reader.follow(Target(number, *fields, state, _OTHER_APART))
        self.threads[number] = process, target
        return target


def _program(member: Member) -> tuple[str, bool]:
    return member.stat.name, member.stat.is_plain_fork


def _ticks_apart(member: Member, tid: int, now: float) -> int:
    if tid != member.pid:
        return _OTHER_APART
    is_a_worker = member.stat.is_plain_fork and member.rank is None
    return _WORKER_APART if is_a_worker and now > _YOUNG_SECONDS else _MAIN_APART
