"""What a process's name, arguments and environment say that it is."""

import pytest

from tachograph.recorder.sampler.probes.roles import role_of, script_of


@pytest.mark.parametrize(
    ("name", "arguments", "environment", "role"),
    [
        ("ray::Trainer.fi", ["ray::Trainer.fit()", ""], {}, ("Ray actor or task Trainer", None)),
        ("ray::IDLE", ["ray::IDLE"], {}, ("idle Ray worker", None)),
        ("python", ["python"], {b"SLURM_PROCID": b"0"}, (None, None)),
        ("python", ["python"], {b"SLURM_PROCID": b"5", b"SLURM_STEP_NUM_TASKS": b"8"}, ("rank 5", 5)),
        ("pt_data_worker", ["python"], {b"RANK": b"0"}, ("DataLoader worker of rank 0", 0)),
        ("python", ["python"], {b"RANK": b"hunter2"}, (None, None)),
    ],
)
def test_roles(name, arguments, environment, role):
    assert role_of(name, arguments, environment) == role


@pytest.mark.parametrize(
    ("command", "script"),
    [
        ("python3 -u -X dev a/b.py token", "b.py"),
        ("python -m pkg.run", "pkg.run"),
        ("python -c token", None),
        ("curl token", None),
        ("python -uc secret", None),
        ("python -mtrain --token secret", "train"),
        ("python - secret", None),
    ],
)
def test_scripts(command, script):
    assert script_of(command.split()) == script
