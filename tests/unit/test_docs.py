"""The manual has every flag, and its links lead somewhere."""

import re

import pytest

from scripts.doc_verdicts import rewritten
from tachograph.cli.main import COMMANDS
from tests.helpers.manual import PAGES


@pytest.mark.parametrize("command", COMMANDS)
def test_every_flag_is_documented(cli, command):
    manual = "".join(page.read_text() for page in PAGES)
    flags = set(re.findall(r"(?m)^  (?:-\w(?: \w+)?, )?(--[a-z-]+)", cli(command, "--help").stdout))
    assert f"tacho {command}" in manual
    assert {flag for flag in flags - {"--help", "--output"} if not re.search(rf"{flag}\b", manual)} == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", it).lower().replace(" ", "-") for it in headings], (
                path,
                anchor,
            )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_printed_verdicts_are_true(page):
    assert page.read_text() == rewritten(page), "run `python -m scripts.doc_verdicts`"
