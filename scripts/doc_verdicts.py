"""Rewrites each verdict in the manual from its stored run, which a comment above it names."""

import re
import tempfile
from pathlib import Path

from tachograph.cli import verdict_text
from tachograph.diagnosis.diagnose import diagnosis_of
from tachograph.diagnosis.diff import Side, diff, sections_of
from tachograph.record.run import StoredRun
from tests.helpers import stored
from tests.helpers.manual import PAGES

BLOCK = re.compile(r"(<!-- verdict: ([\w -]+) -->\n```\n).*?(?=```)", re.DOTALL)


def printed(names):
    """Without the row of further commands, and with the jobs' folder left out. Two runs are compared."""
    with tempfile.TemporaryDirectory() as folder:
        runs = [StoredRun.open(stored.unpack(name, Path(folder))) for name in names.split()]
        sides = [Side(run, run.recordings()) for run in runs]
        text = verdict_text.laid_out(
            sections_of(diff(*sides)) if sides[1:] else diagnosis_of(*sides[0]).sections
        )
    return re.sub(r"/app/tests/cases/(gpu/|time/|misjudged/)?", "", text) + "\n"


def rewritten(page):
    return BLOCK.sub(lambda found: found[1] + printed(found[2]), page.read_text())


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(rewritten(page))
