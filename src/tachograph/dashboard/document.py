"""The dashboard's one page, for the server and for a file."""

from __future__ import annotations

from pathlib import Path

from plotly.offline import get_plotlyjs

from tachograph.profiling.html_page import html_page


def document(title: str, data: dict[str, object], has_server: bool = False) -> str:
    return html_page(title, "app", data, Path(__file__).with_name("page"), get_plotlyjs(), has_server)
