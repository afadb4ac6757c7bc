"""The dashboard's one page, for the server and for a file."""

from __future__ import annotations

from pathlib import Path

from tachograph.profiling.html_page import html_page


def document(title: str, report: dict[str, object] | None = None) -> str:
    """The page's HTML. It reads its data from `report`, or from the server if there is none."""
    return html_page(title, "app", report, Path(__file__).with_name("page"), has_server=report is None)
