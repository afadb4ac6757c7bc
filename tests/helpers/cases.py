"""The jobs of `tests/cases`, with their model-labelled causes, findings and lines."""

import sys
from pathlib import Path

from tests.helpers.command import kinds
from tests.helpers.needs import ROOT

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

FOLDER = ROOT / "tests/cases"
CASES = tomllib.loads((FOLDER / "cases.toml").read_text())


def command(case):
    launcher = [
        "-m",
        "torch.distributed.run",
        "--master-addr=127.0.0.1",
        f"--nproc-per-node={case.get('ranks')}",
    ]
    python = [sys.executable, *(launcher if "ranks" in case else [])]
    limit = ["timeout", str(case["timeout"])] if "timeout" in case else []
    return [*limit, *python, FOLDER / case["script"], *case.get("arguments", [])]


def check(verdict, case):
    """Asserts that a verdict's JSON meets the case's labels."""
    assert verdict["cause"] == case["cause"]
    assert set(case.get("findings", [])) <= kinds(verdict)
    assert not set(case.get("not_findings", [])) & kinds(verdict)
    assert verdict["victim"] or case["cause"] != "oom_kill"
    blamed = [(Path(line["file"]).name, line["function"]) for line in verdict["culprits"][:1]]
    if not case.get("culprit_unjudged"):
        assert blamed == ([(case["script"], case["culprit"])] if "culprit" in case else [])
    on_gpu = [line["function"] for line in verdict["gpu_culprits"][:1]]
    assert on_gpu == ([case["gpu_culprit"]] if "gpu_culprit" in case else [])
    if "error" in case:
        assert case["error"] in verdict["error"]
    if "origin" in case:
        assert {name: verdict["origin"][name] for name in case["origin"]} == case["origin"]
    for kind, truth in case.get("origin_of", {}).items():
        [origin] = [it["origin"] for it in verdict["findings"] if it["kind"] == kind]
        assert truth["in"] in [frame["function"] for frame in origin["stack"]]
        assert origin["rank"] == truth.get("rank")
    parts = [verdict, *verdict["findings"]]
    told = " ".join(
        f"{label} {text} {it['advice']}" for it in parts for label, text in it["evidence"].items()
    )
    assert [words for words in case.get("says", []) if words not in told] == []
