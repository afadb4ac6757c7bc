"""The rows, the origin and the advice for a job that got nowhere, from where its threads were."""

from __future__ import annotations

from typing import NamedTuple

from tachograph.analysis.time.activity import Activity
from tachograph.analysis.time.blockers import Blocker, at_fault, blockers, is_at_exit
from tachograph.analysis.time.whereabouts import Stance, Whereabouts, are_comparable, groups
from tachograph.common.units import counted, format_duration
from tachograph.diagnosis import places
from tachograph.diagnosis.verdict import Facts, Place, place_of
from tachograph.record import stacks
from tachograph.record.frames import Stack, frame_to_name

MAX_GROUPS, _MAX_BLOCKERS, _MAX_LABEL_CHARACTERS = 5, 4, 12
SAME_CALLS = (
    "Every rank must make the same collectives in the same order. If they have different numbers of batches, "
    "give all the same number, or use DistributedDataParallel.join()."
)
_BY_WAIT = {
    stacks.PIPE_WRITE: "Read both of a child's pipes as `communicate()` does, or send one to a file.",
    stacks.FILE_LOCK: "End the process that holds the lock, or take it with a timeout.",
    stacks.SOCKET: "Check the other end of that connection, and give the call a timeout.",
    stacks.DISK: "Check the storage that it uses.",
    stacks.STOPPED: "Send it SIGCONT, or detach the debugger.",
}


class Hang(NamedTuple):
    """What the stacks add to a stall or a time-out."""

    reason: str | None  # for several ranks. It completes "Failed after 3 min: …".
    facts: Facts
    advice: str | None
    origin: Place | None
    is_certain: bool  # nothing was at work


def explain(found: list[Whereabouts]) -> Hang:
    ranked = groups([it for it in found if it.main.rank is not None])
    if sum(map(len, ranked)) > 1:
        return _of_ranks(ranked)
    first = min(found, key=lambda it: it.stance)
    others = blockers(first)
    label, row = "running" if first.stance is Stance.WORKING else "waiting", _row(first, found)
    is_one_of_several = len(found) > 1 or any(it.function == "_bootstrap" for it in first.stack)
    facts = {
        label: type(row)(f"{first.main.process.label + ',' if is_one_of_several else 'It'} {row}")
    } | _detail(first, others)
    return Hang(
        None, facts, _advice(first, others), _origin(first, others), first.stance is not Stance.WORKING
    )


def row_for(ranks: list[int], text: str) -> tuple[str, str]:
    """A label and a text. A list of ranks that is too long for the one goes into the other."""
    names = places.ranks(ranks)
    if len(names) <= _MAX_LABEL_CHARACTERS:
        return names, text
    return counted(len(ranks), "rank"), type(text)(f"({names}) {text}")


def _of_ranks(ranked: list[list[Whereabouts]]) -> Hang:
    everyone, odd = [it for group in ranked for it in group], ranked[0][0]
    others = blockers(odd) if odd.stance in (Stance.BLOCKED, Stance.POLLING) else []
    facts: Facts = {}
    for group in ranked[:MAX_GROUPS]:
        label, text = row_for([it.main.rank or 0 for it in group], _row(group[0], everyone))
        facts[label if label not in facts else f"{label} ({len(facts)})"] = text
        facts |= _detail(odd, others) if group is ranked[0] and odd.stance is not Stance.WAITING else {}
    if rest := [it for group in ranked[MAX_GROUPS:] for it in group]:
        facts["others"] = f"{_names(rest).capitalize()} were in {len(ranked) - MAX_GROUPS} other places."
    size = max((it.main.group.world_size for it in everyone if it.main.group), default=0)
    if missing := set(range(size)) - {it.main.rank for it in everyone}:
        facts["missing"] = f"Nothing is recorded of {places.ranks(missing)}."
    reason, advice = _story(ranked, others, bool(missing))
    is_certain = all(it.stance is not Stance.WORKING for it in everyone)
    is_blamed = len(ranked) > 1 or odd.stance is not Stance.WAITING
    return Hang(reason, facts, advice, _origin(odd, others) if is_blamed else None, is_certain)


def _story(
    ranked: list[list[Whereabouts]], others: list[Blocker], has_missing: bool
) -> tuple[str | None, str | None]:
    odd, who = ranked[0][0], _names(ranked[0])
    waiting = [it for group in ranked for it in group if it.stance is Stance.WAITING]
    if not waiting:
        return None, _advice(odd, others)
    theirs = waiting[0].collective.site.operation if waiting[0].collective else "collective"
    kept = f"{who} kept {counted(len(waiting), 'rank')} waiting"
    if odd.stance is Stance.ENDED:
        return f"{who} had ended while {counted(len(waiting), 'rank')} still waited for it", SAME_CALLS
    if odd.stance is Stance.WORKING:
        return kept, f"Do that work before the job or on every rank, or give that {theirs} a longer timeout."
    if odd.stance is not Stance.WAITING:
        return kept, _advice(odd, others) or f"Find out what {who} waited for. The others only waited for it."
    if len(ranked) > 1:
        return "its ranks were waiting in different places", SAME_CALLS
    if has_missing:
        return (
            f"every recorded rank was waiting in the same {theirs}",
            "Look at the ranks that were not recorded.",
        )
    return (
        f"every rank was waiting in the same {theirs}",
        "No rank was late, so look at the network and the GPUs, and check that all pass tensors of one size. "
        "NCCL_DEBUG=INFO or TORCH_DISTRIBUTED_DEBUG=DETAIL shows more.",
    )


def _names(group: list[Whereabouts]) -> str:
    return places.ranks(it.main.rank for it in group if it.main.rank is not None)


def _row(where: Whereabouts, everyone: list[Whereabouts]) -> str:
    length = "" if where.since is None else f" for {format_duration(where.time - where.since)}"
    unreached = _unreached(where, everyone)
    if where.stance is Stance.ENDED:
        status = where.main.process.status
        how = "had ended" if status is None or status < 0 else f"had exited with code {status}"
        return f"{unreached}{how}."
    if where.stance is Stance.WORKING:
        return places.at_line(f"{unreached}was still working{length and f',{length},'}", where.line)
    if where.stance is Stance.WAITING:
        if call := where.collective:
            what = f"in {call.site.operation}, collective {call.number:,},"
        elif where.calls:
            gpu = "for its GPU, " if where.main.waits_for_gpu(where.activity) else ""
            what = f"{gpu}having begun collective {where.begun:,} ({where.calls[-1].site.operation}),"
        else:
            what = "for its peers"
        return places.at_line(f"{unreached}waited{length} {what}", where.line)
    if where.stance is Stance.POLLING and where.wait and where.wait.kind == stacks.TIMER:
        return places.at_line(f"{unreached}kept sleeping and waking{length}", where.line)
    what = places.waiting(where.main.node, where.wait, where.time)
    if is_at_exit(where):
        what = "for its threads to end"
    elif any(frame.function == "_try_get_data" for frame in where.stack):  # a DataLoader's
        what = "for a batch"
    return places.at_line(f"{unreached}waited{length} {what}".rstrip() + ",", where.line)


def _unreached(where: Whereabouts, everyone: list[Whereabouts]) -> str:
    """The collective that others had begun and it had not."""
    if not where.main.group or not are_comparable(everyone[:1]):
        return ""
    call = next(filter(None, (it.call(where.begun + 1) for it in everyone if it.begun > where.begun)), None)
    return f"never reached collective {call.number:,} ({call.site.operation}), and " if call else ""


def _detail(where: Whereabouts, others: list[Blocker]) -> Facts:
    facts = places.inside_fact(where.stack)
    alike: dict[tuple[Stack, str], list[Blocker]] = {}
    for it in others:
        alike.setdefault((it.position.stack, it.process.name), []).append(it)
    for index, (it, *more) in enumerate(list(alike.values())[:_MAX_BLOCKERS], 1):
        position, is_thread = it.position, not it.position.thread.is_main
        who = f"{position.thread.tid}" if is_thread else it.process.label
        who += f", and {len(more)} more," if more else ""
        what = places.waiting(where.main.node, position.wait, where.time)
        text = f"{who} {f'waited {what}'.rstrip() if position.state == stacks.SLEPT else 'was running'}"
        label = "thread" if is_thread else "process"
        facts[label if label not in facts else f"{label} {index}"] = places.at_line(
            text, frame_to_name(position.stack)
        )
    return facts


def _origin(where: Whereabouts, others: list[Blocker]) -> Place:
    if culprit := at_fault(where, others):
        return place_of(where.main.node.name, culprit.position.stack, where.main.rank, culprit.process.pid)
    return places.place_of_main(where.main, where.stack)


def _advice(where: Whereabouts, others: list[Blocker]) -> str | None:
    if any(frame.file.endswith(("/file_baton.py", "/filelock/_api.py")) for frame in where.stack):
        return "It waits for a lock file. If no other job is at work there, a killed one left it: delete it."
    if is_at_exit(where):
        return "Its code had ended, and a thread kept it from exiting. End that thread, or make it a daemon."
    if any(frame.function == "_feed" for it in others for frame in it.position.stack):
        return (
            "A process cannot exit until what it put in a queue has been read. Call `get()` before `join()`."
        )
    waits = [it for it in (where.wait, *(it.position.wait for it in others)) if it]
    if known := next((kind for kind in _BY_WAIT if any(it.kind == kind for it in waits)), None):
        return _BY_WAIT[known]
    culprit = at_fault(where, others)
    if (
        culprit
        and culprit.position.thread.is_main
        and culprit.position.wait
        and culprit.position.wait.kind == stacks.LOCK
    ):
        return (
            "If that lock was held when the process was forked, nothing will ever release it. Make it in the "
            "worker, or start workers with `spawn`."
        )
    if len({it.on for it in waits if it.kind == stacks.LOCK and it.on and not it.has_timeout}) > 1 + bool(
        culprit
    ):
        return "Several threads wait on locks. Take locks in one order everywhere, and give queues a timeout."
    if where.activity is Activity.DATA:
        return (
            "It waited for a batch that never came. Give the DataLoader a `timeout`, and look at its workers."
        )
    if where.stance is Stance.WORKING:
        return "A long computation looks the same as a loop that never ends. Check that line."
    return None
