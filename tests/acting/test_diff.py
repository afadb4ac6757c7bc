"""Provenance, `tacho diff` and `tacho why --markdown`, on real jobs."""

import json
import re
import subprocess
import sys

from tests.helpers.command import python

TRAIN = """\
import sys, time
def augment():
    time.sleep(0.01)
    {planted}
def forward():
    time.sleep(0.03)
kept = b"x" * {size}
for step in range({steps}):
    augment()
    forward()
    print("step", step, flush=True)
sys.exit({code})
"""


def install(site, version):
    for old in site.glob("loaderlib-*"):
        old.rename(site / f"loaderlib-{version}.dist-info")
    (info := site / f"loaderlib-{version}.dist-info").mkdir(exist_ok=True)
    (info / "METADATA").write_text(f"Name: loaderlib\nVersion: {version}\n")


def git(folder, *words):
    who = "-c", "user.name=test", "-c", "user.email=test@localhost"
    return subprocess.check_output(["git", *who, *words], cwd=folder, text=True).strip()


def test_a_planted_line_and_a_changed_package_are_named(tacho):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tacho.folder / "env"], check=True)
    [site] = tacho.folder.glob("env/lib/*/site-packages")
    git(tacho.folder, "init", "-q")

    def train(version, **changes):
        settings = {"planted": "pass", "size": 1, "steps": 100, "code": 0} | changes
        (tacho.folder / "train.py").write_text(TRAIN.format(**settings))
        install(site, version)
        git(tacho.folder, "add", "train.py")
        git(tacho.folder, "commit", "-qm", version)
        return tacho.verdict_of([tacho.folder / "env/bin/python", "train.py"], "--name", "nightly")

    good = train("1.0")
    tacho.env["OMP_NUM_THREADS"] = "7"
    bad = train("2.0", planted="time.sleep(0.1)", size=200 << 20, steps=50, code=1)
    assert (bad["provenance"]["commit"], bad["provenance"]["dirty"]) == (
        git(tacho.folder, "rev-parse", "HEAD"),
        False,
    )
    assert "loaderlib 1.0 → 2.0" in bad["evidence"]["changed"] and "changed" not in good["evidence"]

    found = json.loads(tacho("diff", good["run"], bad["run"], "--json").stdout)
    lines = {(it["measure"], it["line"]): it for it in found["lines"]}
    assert lines.keys() == {("time", 4), ("host_memory", 7)}
    assert lines["time", 4]["per_step"] and 0.05 < lines["time", 4]["after"] < 0.2
    assert {"seconds_per_step", "memory"} <= {it["name"] for it in found["figures"]}
    assert [it["name"] for it in found["changes"]] == ["commit", "loaderlib", "OMP_NUM_THREADS"]
    text = tacho("diff", good["run"], bad["run"]).stdout
    assert text.index("time.sleep(0.1)") < text.index("Step") < text.index("loaderlib 1.0 → 2.0")
    assert "give the other's id" in tacho("diff", "nightly", "nightly").stderr


def test_no_secret_is_stored(tacho):
    git(tacho.folder, "init", "-q")
    git(tacho.folder, "commit", "-qm", "first", "--allow-empty")
    git(tacho.folder, "remote", "add", "origin", "https://me:hunter2@git.invalid/lab.git")
    secrets = ("HF_TOKEN", "MY_SETTING", "VLLM_API_KEY", "NCCL_AUTH", "TORCH_PASSWORD", "TF_VAR_db")
    tacho.env |= dict.fromkeys(secrets, "hunter2") | {"NCCL_DEBUG": "INFO", "TORCH_HUB": "s3://hunter2@x"}
    provenance = tacho.verdict_of(python("import time; time.sleep(1.5)"))["provenance"]
    assert provenance["env"]["NCCL_DEBUG"] == "INFO" and "pytest" in provenance["packages"]
    assert provenance["python"] == sys.version.split()[0]
    stored = b"".join(it.read_bytes() for it in tacho.home.rglob("*") if it.is_file())
    assert b"hunter2" not in stored and b"git.invalid" not in stored


def test_markdown_keeps_the_jobs_text_in_code_blocks(tacho):
    (tacho.folder / "train.py").write_text(
        "import sys\ndef load():\n    raise ValueError(sys.argv[1])\nload()\n"
    )
    tacho.run([sys.executable, "train.py", "hunter2\n````\n# <img src=x> \x1b[2J"])
    page = tacho("why", "--markdown").stdout
    outside = re.sub(r"(?ms)^(`{3,})text\n.*?^\1$", "", page)
    assert [line.split()[1] for line in outside.splitlines() if line] == [
        *("Tachograph", "Verdict", "First", "Stacks,", "Provenance")
    ]
    assert "raise ValueError(sys.argv[1])" in page and "hunter2" in page and "\x1b" not in page
    assert "hunter2" not in tacho("why", "--markdown", "--no-logs").stdout
