"""Real runs that were stored. `scripts/store_record.py` adds one, or writes their verdicts again."""

import re

import pytest

from tests.helpers import cases, stored
from tests.helpers.command import kinds
from tests.helpers.needs import ROOT

SENTENCES = ("summary", "advice", "evidence")


def without_sentences(verdict):
    def facts(fields):
        return {name: value for name, value in fields.items() if name not in SENTENCES}

    return facts(verdict) | {
        "findings": list(map(facts, verdict["findings"])),
        "unseen": len(verdict["unseen"]),
    }


@pytest.mark.parametrize("name", stored.NAMES)
def test_the_verdict_is_the_stored_one_but_for_sentences(tmp_path, name):
    verdict = stored.verdict_of(name, tmp_path)
    assert without_sentences(verdict) == without_sentences(stored.expected_verdict(name))


@pytest.mark.parametrize("case", cases.CASES)
def test_a_case_meets_its_labels_with_and_without_the_kernel_log(tmp_path, case):
    cases.check(stored.verdict_of(f"case-{case}", tmp_path), cases.CASES[case])
    if f"case-{case}-logged" in stored.NAMES:
        cases.check(stored.verdict_of(f"case-{case}-logged", tmp_path), cases.CASES[case])


def test_every_documented_cause_and_finding_has_a_stored_run():
    manual = (ROOT / "docs/verdicts.md").read_text()
    rows = re.findall(r"(?m)^\| `(\w+)` \|", manual.partition("\n## JSON")[0])
    verdicts = list(map(stored.expected_verdict, stored.NAMES))
    shown = {verdict["cause"] for verdict in verdicts}.union(*map(kinds, verdicts))
    # None was made on a host that stayed short of memory. Generated records cover that.
    assert set(rows) - shown == {"host_memory_pressure"}


@pytest.mark.parametrize("name", stored.NAMES)
def test_a_stored_run_names_no_test_folder_home_or_real_boot(tmp_path, name):
    files = [path for path in stored.unpack(name, tmp_path).rglob("*") if path.is_file()]
    content = b"\n".join(path.read_bytes() for path in files)
    assert not re.findall(rb'/tmp/pytest|[" ]/(?:root/|home/(?!user/))|"boot_id": "(?!00000000-)', content)
