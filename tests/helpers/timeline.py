"""Querying a run's timeline, and reading the result."""

import json

from tachograph.record.run import StoredRun
from tachograph.targets.runs import recordings_of
from tachograph.timeline.query import timeline


def query(folder, *stretch, **options):
    """The run's timeline, checked to be plain JSON whose series fit their times."""
    run = StoredRun.open(folder)
    answer = timeline(run, recordings_of(run), *stretch, **options)
    json.dumps(answer, default=vars, allow_nan=False)
    for node in answer.nodes:
        lists = [each for row in node.rows for one in row.series for each in (one.values, one.low, one.high)]
        assert {len(each) for each in lists if each is not None} <= {len(node.times)}
        assert node.times == sorted(node.times)
    return answer


def row(answer, row_id, node=0):
    """A row's series, by label."""
    return {
        series.label: series
        for each in answer.nodes[node].rows
        if each.id == row_id
        for series in each.series
    }


def peak(series):
    return max(value for value in series.high or series.values if value is not None)
