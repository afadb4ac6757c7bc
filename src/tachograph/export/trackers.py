"""A finished run's published metrics and verdict, added to a run of MLflow or W&B."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import asdict

import polars as pl

from tachograph.common import extras
from tachograph.common.errors import TachoError
from tachograph.diagnosis.diagnose import diagnose
from tachograph.diagnosis.verdict import Verdict
from tachograph.export import dataframes
from tachograph.record.run import Recording, StoredRun

_BUCKETS = 1000  # equal parts of a run, of which each keeps its lowest and its highest sample
_MAX_MLFLOW_BATCH = 1000  # the most that its servers take at once
_STEP_METRIC = "tacho/seconds"


def to_mlflow(run: StoredRun, recordings: list[Recording], run_id: str) -> str:
    """Adds the run to an MLflow run, and returns a message. MLflow's own settings choose the server."""
    verdict = _final_verdict(run, recordings)
    extras.require("mlflow", "mlflow")
    from mlflow import MlflowClient
    from mlflow.entities import Metric, RunTag
    from mlflow.exceptions import MlflowException

    try:
        client = MlflowClient()
        if client.get_run(run_id).data.tags.get("tacho.run") == run.id:
            return f"the MLflow run {run_id} already has {run.name}"
        values = [
            Metric(key, value, round(time * 1000), round(seconds))
            for time, seconds, key, value in _published(recordings, verdict).iter_rows()
        ]
        for start in range(0, len(values), _MAX_MLFLOW_BATCH):
            client.log_batch(run_id, values[start : start + _MAX_MLFLOW_BATCH], synchronous=True)
        client.log_dict(run_id, asdict(verdict), "tacho/verdict.json")
        tags = [RunTag(f"tacho.{name}", str(value)) for name, value in _summary_fields(verdict).items()]
        client.log_batch(run_id, tags=tags, synchronous=True)  # last, since they say that all is there
    except MlflowException as error:
        raise TachoError(
            f"MLflow refused: {error.message} Check MLFLOW_TRACKING_URI and the run's id."
        ) from None
    return f"added {len(values)} values and the verdict to the MLflow run {run_id}"


def to_wandb(run: StoredRun, recordings: list[Recording], path: str) -> str:
    """Adds the run to a W&B run, and returns what to tell the user.

    `path` is ENTITY/PROJECT/ID, of which W&B's own settings may supply the first two.
    """
    verdict = _final_verdict(run, recordings)
    if not re.fullmatch(r"(?:[^/]+/){0,2}[^/]+", path):
        raise TachoError(f"{path!r} is not a W&B run: write ENTITY/PROJECT/ID, as its overview page does")
    extras.require("wandb", "wandb")
    import wandb

    *_, entity, project, run_id = None, None, *path.split("/")
    values = _published(recordings, verdict)
    try:
        # Nothing about this process may replace what the job logged, or how it ended.
        settings = wandb.Settings(
            console="off",
            disable_git=True,
            save_code=False,
            silent=True,
            x_disable_meta=True,
            x_disable_stats=True,
            x_save_requirements=False,
            x_update_finish_state=False,
        )
        with wandb.init(
            entity=entity, project=project, id=run_id, resume="must", settings=settings
        ) as wandb_run:
            if wandb_run.summary.get("tacho/run") == run.id:  # type: ignore[no-untyped-call]
                return f"the W&B run {path} already has {run.name}"
            wandb_run.define_metric("tacho/*", step_metric=_STEP_METRIC)
            for seconds, keys, amounts in (
                values.group_by("seconds", maintain_order=True).agg("key", "value").rows()
            ):
                wandb_run.log({_STEP_METRIC: seconds, **dict(zip(keys, amounts))})
            summary = {**_summary_fields(verdict), "verdict": asdict(verdict)}
            wandb_run.summary.update({f"tacho/{name}": value for name, value in summary.items()})
            if wandb_run.disabled:
                raise TachoError(
                    "W&B is disabled, so nothing was sent: unset WANDB_MODE, or run `wandb enabled`"
                )
            unsent = ""
            if wandb_run.offline:
                unsent = f"; send them with `wandb sync --append {wandb_run.settings.sync_dir}`"
    except (wandb.Error, ValueError) as error:
        raise TachoError(f"W&B refused: {error} Check `wandb login` and the run's path.") from None
    return f"added {len(values)} values and the verdict to the W&B run {path}{unsent}"


def _final_verdict(run: StoredRun, recordings: list[Recording]) -> Verdict:
    verdict = diagnose(run, recordings)
    if verdict.cause == "running":
        raise TachoError(f"{run.name} is still running: export it when it has ended, or `tacho stop` it")
    return verdict


def _summary_fields(verdict: Verdict) -> dict[str, str | int]:
    found = {
        "cause": verdict.cause,
        "summary": dataframes.as_unicode(verdict.summary),
        "exit_code": verdict.exit_code,
        "peak_memory": verdict.peak.memory,
        "findings": ", ".join(dict.fromkeys(finding.kind for finding in verdict.findings)) or None,
        "run": verdict.run,
    }
    return {name: value for name, value in found.items() if value is not None}


def _published(recordings: list[Recording], verdict: Verdict) -> pl.DataFrame:
    """The published metrics, thinned, with the columns time, seconds (into the run), key and value."""
    found = [dataframes.NO_ROWS.select("time", seconds="time", key="metric", value="value")]
    seen: Counter[str] = Counter()
    for recording in recordings:
        node = re.sub(r"[^A-Za-z0-9_-]", "_", recording.place.node) or "_"
        seen[node] += 1
        if seen[node] > 1:
            node = f"{node}.{seen[node]}"
        prefix = "tacho/" if len(recordings) == 1 else f"tacho/{node}/"
        seconds = (pl.col("time") - recordings[0].started_at).round(3)
        for part in dataframes.parts([recording], scopes=["container"]):
            named = part.select("time", seconds=seconds, key=prefix + pl.col("metric"), value="value")
            found.append(_extremes(named, verdict.duration))
    values = pl.concat(found)
    return _extremes(values, verdict.duration).sort("time", maintain_order=True)


def _extremes(values: pl.DataFrame, duration: float) -> pl.DataFrame:
    """Each key's lowest and highest value in every bucket, and its last value."""
    bucket = "key", pl.col("seconds") // (max(duration, 1) / _BUCKETS)
    place, value = pl.int_range(pl.len()), pl.col("value")
    is_extreme = ((place == value.arg_min()) | (place == value.arg_max())).over(bucket)
    return values.filter(is_extreme | pl.col("key").is_last_distinct())
