"""plotly.js, which the build takes from the plotly package."""

from pathlib import Path


def plotly_script() -> str:
    return (Path(__file__).with_name("lib") / "plotly.min.js").read_text("utf-8")
