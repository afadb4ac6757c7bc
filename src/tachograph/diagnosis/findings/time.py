"""Findings about where a run's time went. Most look at all its nodes at once."""

from __future__ import annotations

from tachograph.analysis.episodes import Episode
from tachograph.analysis.episodes.contention import Contention, Rival, contention
from tachograph.analysis.episodes.input_wait import InputWait, input_wait
from tachograph.analysis.episodes.pauses import pauses
from tachograph.analysis.episodes.slowdown import slowdown
from tachograph.analysis.episodes.straggling import straggling
from tachograph.analysis.node import NodeModel
from tachograph.analysis.output.losses import bad_loss
from tachograph.analysis.output.messages import Quote, quoted
from tachograph.analysis.run import RunModel
from tachograph.analysis.time.activity import Activity
from tachograph.common.units import counted, format_duration, format_short_duration
from tachograph.diagnosis import places
from tachograph.diagnosis.findings import recurrence
from tachograph.diagnosis.rules import Cause, Located, Observation
from tachograph.diagnosis.verdict import Facts
from tachograph.record.stacks import SLEPT


def input_bound(run: RunModel) -> Located | None:
    wait, slow = input_wait(run), straggling(run)
    if wait is None or (slow and slow.main is wait.main):  # then its peers are not held up by their own data
        return None
    facts = recurrence.when(wait.episodes) | {
        "waited": places.at_line(format_duration(wait.waited_seconds), wait.loop_line)
    }
    workers = wait.workers
    if workers and wait.has_busy_workers:
        count = {1: "Its one worker was", 2: "Both were"}.get(workers.count, f"All {workers.count} were")
        busy = (
            f"{count} busy {workers.busy_share:.0%} of the time, and spent {workers.line_share:.0%} of that"
        )
        facts["workers"] = places.at_line(busy, workers.line.line)
    elif workers:
        facts["workers"] = f"They were busy only {workers.busy_share:.0%} of the time."
    if not workers and wait.inside.line != wait.loop_line:
        facts["line"] = places.at_line("It loaded the data itself, mostly", wait.inside.line)
    elif not wait.has_busy_workers:
        facts |= places.inside_fact(wait.inside.largest.stack)
    summary = f"It waited for its data {wait.share:.0%} of the time {recurrence.how_long(wait.episodes)}."
    origin, advice = places.place_of_time(wait.slow_line.largest), _on_input(wait)
    found = Observation("input_bound", summary, facts, advice, wait, origin=origin, episodes=wait.episodes)
    return wait.main.node, found


def _on_input(wait: InputWait) -> str:
    workers, idle = wait.workers, int(wait.idle_cores or 0)
    if workers is None:
        if wait.has_loader:
            return "Give the DataLoader `num_workers`, so that batches are made while the loop runs."
        return "Make that line faster, or prepare the next batches in other threads or processes."
    if not wait.has_busy_workers:
        return (
            "Its workers were not the limit. Set `persistent_workers=True` if epochs are short, and send "
            "fewer and larger tensors in each batch."
        )
    if workers.was_starting:
        return (
            "Its workers do that whenever they start. Set `persistent_workers=True`, so that they start once."
        )
    if workers.was_asleep:
        return (
            "The workers were waiting there, and not computing. Raise `num_workers`, or use faster storage."
        )
    if idle:
        return f"Make that line faster. Raise `num_workers` too, since {counted(idle, 'core')} stood idle."
    return "Make that line faster, or do its work before the job. No core was free for more workers."


def straggler(run: RunModel) -> Located | None:
    slow = straggling(run)
    if slow is None:
        return None
    main, name = slow.main, f"rank {slow.main.rank}"
    facts = recurrence.when(slow.episodes)
    if slow.line:
        when = "" if len(slow.episodes) == 1 else " in the longest episode,"
        extra = f"spent {format_duration(slow.extra_seconds)} more than its peers{when}"
        facts[name] = places.at_line(extra, slow.line.line)
    if slow.waiting_line:
        facts["peers"] = places.at_line(
            f"lost {format_duration(slow.lost_seconds)} waiting", slow.waiting_line.line
        )
    if slow.late_seconds:
        facts["late"] = (
            f"It typically began a collective {format_short_duration(slow.late_seconds)} after them."
        )
    if slow.others:
        facts["also"] = f"They waited for {places.ranks(it.rank or 0 for it in slow.others)} too."
    if slow.lacked_a_core:
        advice = (
            f"It was waiting for a core. Look at what else runs on {main.node.name}, and at its CPU affinity."
        )
    elif slow.line and slow.line.largest.activity is Activity.DATA:
        advice = (
            "Its data takes longer than theirs. Even out the shards, and check the storage that it reads."
        )
    else:
        advice = "Give every rank the same amount of work, or move what only this one does out of the loop."
    summary = (
        f"{name.capitalize()} kept {counted(slow.peers, 'rank')} waiting {slow.share:.0%} of the time "
        f"{recurrence.how_long(slow.episodes)}."
    )
    origin = places.place_of_time(slow.line.largest) if slow.line else places.place_of_main(main)
    return main.node, Observation(
        "straggler", summary, facts, advice, slow, origin=origin, episodes=slow.episodes
    )


def slower_steps(run: RunModel) -> Located | None:
    slow = slowdown(run)
    if slow is None:
        return None
    facts = recurrence.when(slow.episodes) | {
        "lost": f"{format_duration(slow.lost_seconds)}, beside its earlier pace."
    }
    advice, origin = (
        "No one line grew. Look at the GPUs' clocks, the network, and the size of the batches.",
        None,
    )
    if grown := slow.line:
        who = "" if grown.main.rank is None else f"In rank {grown.main.rank}, "
        change = (
            f"{who}{format_short_duration(grown.before)} a step became {format_short_duration(grown.after)}"
        )
        facts["line"], origin = (
            places.at_line(change, grown.time.line),
            places.place_of_time(grown.time.largest),
        )
        advice = "Look for something that this line goes through, and that grows with every step."
        if (
            grown.time.largest.activity is Activity.DATA
            or grown.time.seconds_if(SLEPT) > grown.time.seconds / 2
        ):
            advice = "That line waits for longer than it did. Look at what it waits for."
    summary = (
        f"Steps slowed from {format_short_duration(slow.before)} to {format_short_duration(slow.after)}."
    )
    return slow.series.node, Observation(
        "slowdown", summary, facts, advice, slow, origin=origin, episodes=slow.episodes
    )


def long_pauses(run: RunModel) -> Located | None:
    found = pauses(run)
    if found is None or (found.line.largest.activity is Activity.DATA and input_wait(run)):
        return None
    who = "" if found.main.rank is None else f" in rank {found.main.rank}"
    usual, gap = format_duration(found.usual_seconds), format_duration(found.usual_gap_seconds)
    facts: Facts = {
        "pauses": f"About {usual} each, with {gap} of work between them.",
        "line": places.at_line(f"{format_duration(found.lost_seconds)} in all{who},", found.line.line),
    } | places.inside_fact(found.line.largest.stack)
    advice = "Do that less often, or in the background."
    if found.line.largest.activity is Activity.DATA:
        advice = "If workers start again at each epoch, set `persistent_workers=True`."
    summary = f"Pauses took {found.share:.0%} of the time."
    origin = places.place_of_time(found.line.largest)
    return found.main.node, Observation("pauses", summary, facts, advice, found, origin=origin)


def cpu_contention(node: NodeModel, run: RunModel, cause: Cause) -> Observation | None:
    found = contention(node, run)
    if found is None:
        return None
    rival, advice = _on_contention(found)
    facts = recurrence.when(found.episodes) | {
        "cores": f"It wanted {found.wanted_cores:.1f}, and got {found.used_cores:.1f} of {found.cores}.",
        "rivals": rival,
    }
    summary = (
        f"Its threads waited for a core {found.share:.0%} of the time {recurrence.how_long(found.episodes)}."
    )
    return Observation("cpu_contention", summary, facts, advice, found, episodes=found.episodes)


def _on_contention(found: Contention) -> tuple[str, str]:
    processes = counted(found.processes, "process")
    if found.rival is Rival.THREAD_POOLS:
        each = max(1, found.cores // found.processes)
        return (
            f"Its own: {processes} with up to {found.threads} busy threads each.",
            f"Set OMP_NUM_THREADS={each}, and OPENBLAS_NUM_THREADS or MKL_NUM_THREADS if you use those. "
            "Each process otherwise starts a thread for every core.",
        )
    if found.rival is Rival.PROCESSES:
        return f"Its own: {processes} were busy.", "Start fewer workers, or ask for more CPUs."
    if found.rival is Rival.NEIGHBOURS:
        return "Other programs kept the machine busy.", "Give the job cores of its own, or a quieter machine."
    return (
        "The machine had idle cores, which its threads did not move to.",
        "Check its CPU affinity: taskset, Slurm's --cpu-bind, OMP_PROC_BIND and KMP_AFFINITY all set that.",
    )


def nan_loss(run: RunModel) -> Located | None:
    turned = [(node, found) for node in run.nodes if (found := bad_loss(node))]
    if not turned:
        return None
    node, (first, good, is_after_a_gap) = min(turned, key=lambda it: run.common_time(it[0], it[1].first.time))
    facts: Facts = {"before": _quote(good.line)} if good else {}
    facts["first" if not is_after_a_gap else "then"] = _quote(first.line)
    if not good:
        when, advice = (
            "from the start",
            "Check the inputs and labels for NaN, and the loss for a division by zero.",
        )
    else:
        when = f"from {format_duration(first.time)} in" + (" or earlier" if is_after_a_gap else "")
        advice = (
            "The steps since then are lost. Resume from an earlier checkpoint, with a lower learning rate, "
            "gradient clipping, or bfloat16 in place of float16."
        )
    summary = f"The loss was NaN or infinite {when}, and stayed so."
    return node, Observation("nan_loss", summary, facts, advice, Episode(first.time, node.end))


def _quote(line: bytes) -> Quote:
    return quoted(line.decode(errors="replace"))
