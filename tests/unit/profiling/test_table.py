"""A profile as a table of lines."""

from tachograph.profiling import table
from tachograph.profiling.report import ProfileReport
from tests.helpers.profiles import MAIN, PROFILE, STEP, holding, part


def test_the_table_tells_nodes_apart_and_blames_no_line_for_an_arena():
    other = part("node-b", [holding(1, (STEP, MAIN), 1000)], {1: "pid 1, python"})
    text = "\n".join(table.as_lines(ProfileReport("pair", "now", [*PROFILE.parts, other])))
    assert "50%  /app/train.py:12 in step (on node-b)" in text
    assert "30%  /app/data.py:8 in load (2 processes, on node-a)" in text
    assert "45%  pid 1, python on node-a" in text
    assert "polars.so" in text
    assert "bystander" not in text
