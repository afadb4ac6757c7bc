"""How arguments are read, and the errors that come before any job starts."""

import pytest

from tachograph.common.errors import TachoError
from tachograph.common.units import GIB, parse_duration, parse_size


@pytest.mark.parametrize("text", ["8Gi", "8G", "8g", "8GB", "8 GiB", " 8gib ", "8192M", "8.0G"])
def test_sizes(text):
    assert parse_size(text) == 8 * GIB


@pytest.mark.parametrize("text", ["8", "", "Gi", "-1G", "0G", "1,5G", "8 gigs", "1e9G", "9" * 400 + "G"])
def test_bad_sizes(text):
    with pytest.raises(TachoError, match="write"):
        parse_size(text)


@pytest.mark.parametrize(
    ("text", "seconds"), [("500ms", 0.5), ("1h30m", 5400), ("7 days", 604_800), ("1.5S", 1.5)]
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--memory", "32"], "no unit"),
        (["--memory", "1k"], "between"),
        (["--cpus", "0"], "0.01"),
        (["--cpus", "nan"], "0.01"),
        (["--cpus", "many"], "many"),
        (["--cpus", "500m"], "such as 0.5"),
        (["--gpus", "0,1"], "how many"),
        (["--interval", "5"], "duration"),
        (["--interval", "0s"], "between"),
        (["--env", "EPOCHS"], "K=V"),
        (["--run-id", "../out"], "run id"),
        (["--name", ""], "name"),
        (["--memroy", "1G"], "--memory"),
    ],
)
def test_bad_flags_start_nothing(tacho, flags, message):
    done = tacho.run(["touch", "ran"], *flags)
    assert done.returncode == 125
    assert message in done.stderr and "Traceback" not in done.stderr
    assert not list(tacho.folder.iterdir())


def test_no_command(tacho):
    done = tacho("run")
    assert done.returncode == 125 and "tacho run -- python" in done.stderr


@pytest.mark.parametrize(
    "arguments",
    [["why"], ["why", "nope"], ["logs", "nope"], ["stop", "nope"], ["export"], ["watch", "4194305"]],
)
def test_errors_name_a_remedy(tacho, arguments):
    done = tacho(*arguments)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith("tacho: ") and ("`" in done.stderr or "--" in done.stderr)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["rm"], "--older-than"),
        (["rm", "a", "--older-than", "1d"], "not allowed"),
        (["--json", "ls"], "after"),
    ],
)
def test_bad_usage(tacho, arguments, message):
    done = tacho(*arguments)
    assert done.returncode == 2 and message in done.stderr


def test_a_store_that_cannot_be_read_is_not_called_empty(tacho):
    tacho.home.touch()
    for command in (["ls"], ["why", "finetune"]):
        done = tacho(*command)
        assert done.returncode == 1 and "set TACHO_HOME" in done.stderr
