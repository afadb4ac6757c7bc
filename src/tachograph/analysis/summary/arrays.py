"""What `intervals.py` does, with NumPy, for days of samples that came without a summary."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tachograph.analysis import thresholds
from tachograph.analysis.conditions import PERCENT, ActivityMeter, ClockReason
from tachograph.analysis.summary.intervals import (
    ADDED,
    LATEST,
    LOWEST,
    STATES,
    WINDOW_MS,
    Interval,
    longest_step_ms,
)
from tachograph.record.sample_arrays import Floats, Integers, Samples
from tachograph.record.sample_reader import SampleFile
from tachograph.record.tables import (
    Cgroup,
    Gpu,
    GpuSummary,
    Host,
    JobTotals,
    Neighbours,
    Process,
    Pss,
    Summary,
)

Flags = NDArray[np.bool_]

_PART_BYTES = 1_500_000  # of samples, decoded at once. It takes about a hundred times that in memory.
_MIXERS = (12.9898, 78.233, 37.719)  # unrelated factors, so that no two changes cancel in a sum of sines


def summarize(file: SampleFile, interval: float, start_ms: int, end_ms: int) -> Iterator[Interval]:
    """The intervals from the first sample at or after `start_ms` to the first at or after `end_ms`."""
    meter = ActivityMeter()
    while start_ms < end_ms:
        reach_ms = min(end_ms, max(start_ms, 1000 * file.time_after(start_ms / 1000, _PART_BYTES)))
        until_ms = min(end_ms, (int(reach_ms) // WINDOW_MS + 1) * WINDOW_MS)
        part = _Part(Samples(file, start_ms / 1000, until_ms / 1000), start_ms, until_ms)
        if len(part.times_ms) > 1:
            yield from part.intervals(interval, meter)
        start_ms = until_ms


class _Part:
    """The samples of a stretch that show the job. Each but the first ends a step."""

    def __init__(self, samples: Samples, start_ms: int, end_ms: int) -> None:
        self._samples = samples
        times_ms = np.rint(1000 * samples.times).astype(np.int64)
        alive = np.flatnonzero(samples[JobTotals].one("memory") > 0)
        first, last = np.searchsorted(times_ms[alive], (start_ms, end_ms))
        self._chosen = alive[first : last + 1]
        self.times_ms = times_ms[self._chosen]

    def intervals(self, interval: float, meter: ActivityMeter) -> Iterator[Interval]:
        times = self.times_ms
        durations = np.diff(times)
        is_gap = durations > longest_step_ms(interval)
        usual = np.maximum(round(1000 * interval), np.append(0, np.where(is_gap, 0, durations)[:-1]))
        most = 1000 * thresholds.SAMPLING_GAP_SECONDS + thresholds.SAMPLING_GAP_INTERVALS * usual
        watched = np.where(is_gap, 0, np.minimum(durations, most))
        closes = is_gap | (times[1:] // WINDOW_MS != times[:-1] // WINDOW_MS)
        firsts = np.flatnonzero(is_gap | np.append(True, closes[:-1]))
        columns = _joined(self._steps(durations, watched, meter), times, firsts)
        rows = zip(*(_integers(columns[name]) for name in Summary._fields))
        ends = times[np.append(firsts[1:], len(durations))].tolist()
        return map(Interval, ends, map(Summary._make, rows), self._gpus(watched, firsts))

    def _one(self, table: Any, column: str) -> Floats:
        return self._samples[table].one(column)[self._chosen]

    def _total(self, table: Any, values: NDArray[Any]) -> Floats:
        """The sum over the rows of each sample."""
        return np.bincount(self._samples[table].samples, values, len(self._samples.times))[self._chosen]  # type: ignore[return-value]

    def _rise(self, table: Any, column: str) -> Floats:
        return np.fmax(0, np.diff(self._one(table, column)))

    def _steps(self, durations: Integers, watched: Integers, meter: ActivityMeter) -> dict[str, Any]:
        """The columns of `Summary` for each step, and for each of `STATES` whether it held."""
        state, on_fuse = self._samples[Process]["state"], self._samples[Process]["waits_on_fuse"]
        on_storage = self._total(Process, (state == ord("D")) | (on_fuse > 0))[1:]
        runnable = self._total(
            Process, (state == ord("R")) | (self._samples[Process]["thread_is_runnable"] > 0)
        )[1:]
        waits = (on_storage > runnable) & (watched > 0)
        is_idle, is_silent = self._activities(meter)
        available, total = self._one(Host, "memory_available"), self._one(Host, "memory_total")
        host_full = _at_both_ends(available < thresholds.HOST_FULL_SHARE * total)
        host_tight = _at_both_ends(available < thresholds.HOST_TIGHT_SHARE * total)
        notable_usec = thresholds.HOST_STALLED_SHARE * 1e6 * (durations / 1000)
        has_stalled = self._rise(Host, "pressure_memory_usec") > notable_usec
        limit, shmem = self._one(Cgroup, "memory_max"), self._one(Cgroup, "memory_shmem")
        in_use = self._one(Cgroup, "memory_current") - self._one(Cgroup, "memory_file") + np.nan_to_num(shmem)
        cgroup_full = _at_both_ends((limit > 0) & (in_use >= thresholds.USABLE_SHARE * limit))
        is_alone = (self._one(Neighbours, "present") == 0) & ~(self._one(Cgroup, "memory_level") > 0)
        states = (is_idle, is_silent, waits, cgroup_full, host_full)
        return {
            **{name: holds & (watched > 0) | (durations == 0) for name, holds in zip(STATES, states)},
            "duration_ms": durations,
            "watched_ms": watched,
            "samples": np.ones_like(durations),
            "cpu_ms": self._rise(JobTotals, "cpu_ms"),
            "runnable_ms": watched * (runnable > 0),
            "host_busy_ms": self._rise(Host, "cpu_busy_ms"),
            "host_total_ms": self._rise(Host, "cpu_total_ms"),
            "signs": (~is_silent).astype(np.int64),
            "storage_ms": watched * (on_storage > 0),
            "disk_wait_ms": watched * waits,
            "disk_wait_samples": waits.astype(np.int64),
            "host_short_ms": watched * np.where(has_stalled, host_tight, host_full),
            "host_available": available[1:],
            "memory": self._one(JobTotals, "memory")[1:],
            "tmpfs_files": np.where(is_alone, shmem, np.nan)[1:],
            **self._throttling(),
            **self._sweeps(),
        }

    def _activities(self, meter: ActivityMeter) -> tuple[Flags, Flags]:
        """Whether each step was idle, and whether silent. The meter has a memory, so this one is a loop."""
        processes, gpus = self._samples[Process], self._samples[Gpu]
        resources = (processes.keys, _known(processes["threads"]), _known(processes["fds"]))
        mixed = np.sin(1 + sum(values * factor for values, factor in zip(resources, _MIXERS)))
        io = (_known(self._one(JobTotals, name)).tolist() for name in ("io_bytes", "output_bytes"))
        cpu_ms = self._one(JobTotals, "cpu_ms")
        readings = zip(
            (self.times_ms / 1000).tolist(),
            cpu_ms.tolist(),
            zip(*io, self._total(Process, mixed).tolist()),
            self._one(JobTotals, "memory").tolist(),
            (self._total(Gpu, (gpus["utilization"] > 0) & (gpus["job_processes"] != 0)) > 0).tolist(),
            np.isin(self._one(Process, "state"), (ord("T"), ord("t"))).tolist(),
        )
        found = [
            flag
            for reading, is_unknown in zip(readings, np.isnan(cpu_ms).tolist())
            for flag in ((False, False) if is_unknown else meter.read(*reading))
        ]
        is_idle, is_silent = np.array(found).reshape(-1, 2)[1:].T
        return is_idle, is_silent

    def _throttling(self) -> dict[str, Floats]:
        quota, period = (self._one(Cgroup, name)[1:] for name in ("cpu_quota_usec", "cpu_period_usec"))
        period = np.where((quota > 0) & (period > 0), period, np.nan)
        return {
            "throttled_ms": np.nan_to_num(self._rise(Cgroup, "cpu_nr_throttled") * period // 1000),
            "throttle_wait_ms": self._rise(Cgroup, "cpu_throttled_usec") // 1000 * (period > 0),
            "quota_millicores": 1000 * quota // period,
        }

    def _sweeps(self) -> dict[str, Floats]:
        pss = self._samples[Pss]
        shares = (pss["anon"] >= thresholds.SHARER_BYTES) & ~np.isnan(pss["pss_anon"])
        numbers = np.full(len(self._samples.times), np.nan)
        numbers[pss.samples[::-1]] = pss["sweep"][::-1]  # the lowest key's is written last
        added: dict[str, Any] = {
            "sharers": 1,
            "sharer_keys": pss.keys,
            "sharer_pss": pss["pss_anon"],
            "sharer_anon": pss["anon"],
        }
        totals = {name: self._total(Pss, np.where(shares, values, 0))[1:] for name, values in added.items()}
        return {"sweep": numbers[self._chosen][1:], **totals}

    def _gpus(self, watched: Integers, firsts: Integers) -> list[dict[int, GpuSummary]]:
        table = self._samples[Gpu]
        reasons = np.nan_to_num(table["clock_reasons"]).astype(np.int64)
        clock, top = table["sm_clock_mhz"], table["sm_clock_max_mhz"]
        is_small = table["power_limit_mw"] <= thresholds.GPU_SLOT_POWER_MW
        base = np.where(
            is_small, thresholds.GPU_SLOT_POWERED_CLOCK_SHARE, thresholds.GPU_POWER_CAPPED_CLOCK_SHARE
        )
        is_held_low = (clock > 0) & (clock < base * top)
        telling = np.where(is_held_low, sum(ClockReason), sum(ClockReason) - ClockReason.POWER_CAP)
        is_slowed = (reasons & telling != 0) & (table["utilization"] != 0)
        found: list[dict[int, GpuSummary]] = [{} for _ in firsts]
        for key in np.unique(table.keys[table["job_processes"] > 0]).tolist():
            processes, utilization, slowed = (
                table.of_key(values, key)[self._chosen][1:]
                for values in (table["job_processes"], table["utilization"], is_slowed.astype(np.float64))
            )
            used = watched * (processes > 0)
            busy = np.nan_to_num(utilization).astype(np.int64) * used // PERCENT
            steps = np.array([processes > 0, busy, used, used * ~np.isnan(utilization), used * (slowed > 0)])
            for gpus, (was_used, *row) in zip(found, np.add.reduceat(steps, firsts, axis=1).T.tolist()):
                if was_used:
                    gpus[key] = GpuSummary._make(row)
        return found


def _joined(steps: dict[str, Any], times: Integers, firsts: Integers) -> dict[str, Any]:
    """The columns of the intervals that begin with the steps `firsts`."""
    places = np.arange(len(times) - 1)
    stops = np.append(firsts[1:], len(places))
    own_first, own_stop = np.repeat(firsts, stops - firsts), np.repeat(stops, stops - firsts)
    joined = {name: np.add.reduceat(steps[name], firsts) for name in ADDED}
    joined |= {name: np.fmin.reduceat(steps[name], firsts) for name in LOWEST}
    joined |= {name: steps[name][stops - 1] for name in LATEST}
    for state in STATES:
        first_break = np.minimum.reduceat(np.where(steps[state], own_stop, places), firsts)
        since = np.maximum.accumulate(np.where(steps[state], own_first, places + 1))
        so_far = times[1:] - times[since]
        joined[f"{state}_head_ms"] = times[first_break] - times[firsts]
        joined[f"{state}_tail_ms"] = so_far[stops - 1]
        if state == "silent":
            joined["longest_silence_ms"] = np.maximum.reduceat(so_far, firsts)
    for name, extreme in (("memory_low", np.minimum), ("memory_high", np.maximum)):
        joined[name] = extreme.reduceat(steps["memory"], firsts)
        is_it = steps["memory"] == np.repeat(joined[name], stops - firsts)
        reached = np.minimum.reduceat(np.where(is_it, places, own_stop), firsts)
        joined[f"{name}_ago_ms"] = times[stops] - times[reached + 1]
    return joined


def _at_both_ends(holds: Flags) -> Flags:
    return holds[:-1] & holds[1:]


def _known(values: Floats) -> Floats:
    """With a value of its own for unknown, which NaN would not equal."""
    return np.fmax(values, -1)


def _integers(values: NDArray[Any]) -> list[int | None]:
    return [int(value) if value == value else None for value in values.tolist()]
