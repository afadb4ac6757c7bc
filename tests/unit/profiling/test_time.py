"""`tacho profile --time` and `tacho stacks`, on a generated record."""

import gzip
import json

import pytest

from tests.helpers.generated_ranks import ALL_REDUCE, COMPUTING, LOADING, TimedJob


@pytest.fixture(autouse=True)
def run(tacho):
    """Three ranks compute for a minute. Then rank 2 loads data, and the others wait for it."""
    job = TimedJob(tacho.home / "runs/generated", 120, ranks=3)
    job.play(60, dict.fromkeys(range(3), COMPUTING), 0.1)
    job.play(120, {0: ALL_REDUCE, 1: ALL_REDUCE, 2: LOADING}, None)
    job.end()


def shares(cli, *flags):
    profile = json.loads(cli("profile", "--time", "--json", *flags).stdout)
    return {it["line"]: round(it["share"], 1) for it in profile["lines"]}


def test_the_whole_run_a_rank_and_a_stretch(cli):
    assert shares(cli) == {41: 0.5, 42: 0.3, 39: 0.2}
    assert shares(cli, "--rank", 2) == {41: 0.5, 39: 0.5}
    assert shares(cli, "--rank", 0, "--since", "45s", "--at", "95s") == {41: 0.3, 42: 0.7}


def test_the_table_compares_the_ranks(cli):
    *_, heading, first, _, last = map(str.split, cli("profile", "--time").stdout.splitlines())
    assert heading[:4] == ["COMPUTING", "GPU", "DATA", "PEERS"]
    assert (first[:4], last[:4]) == (["50%", "0%", "0%", "50%"], ["50%", "0%", "50%", "0%"])


def test_the_other_formats(cli, tacho):
    cli("profile", "--time", "-o", "time.pb.gz")
    assert b"nanoseconds" in gzip.decompress((tacho.folder / "time.pb.gz").read_bytes())
    assert "<title>Time of " in cli("profile", "--time", "--format", "html").stdout


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--time", "--since", "5m"], "cover 2 min"),
        (["--time", "--since", "50s", "--at", "20s"], "before both"),
        (["--time", "--at", "peak"], "as times"),
        (["--time", "--leaks"], "only --since and --at"),
        (["--time", "--rank", "7"], "has the rank 7"),
        (["--all-threads"], "needs --time"),
    ],
)
def test_refusals(cli, flags, words):
    done = cli("profile", *flags)
    assert done.returncode and words in done.stderr


def test_stacks_of_any_moment_are_grouped_with_the_odd_one_first(cli):
    assert cli("stacks", "--at", "30s").stdout.count("train.py:41 in main") == 1
    late = cli("stacks").stdout
    assert late.count("train.py:42") == 1 and late.index("train.py:39") < late.index("train.py:42")
    assert "MainThread, waiting on a lock" in late
