"""The variables that hold a job to its share, and the watchdog's grace."""

import pytest

from tachograph.common.units import GIB
from tachograph.gpus.grant import Grant, Portion
from tachograph.gpus.variables import variables
from tachograph.gpus.watchdog import Watchdog

QUARTER = Grant((Portion("GPU-a", 80 * GIB, 21 * GIB, 25),))


@pytest.mark.parametrize(
    ("own", "value", "ours"),
    [
        ("XLA_PYTHON_CLIENT_MEM_FRACTION", ".1", "XLA_PYTHON_CLIENT_MEM_FRACTION"),
        ("XLA_CLIENT_MEM_FRACTION", ".1", "XLA_PYTHON_CLIENT_MEM_FRACTION"),
        ("TF_FORCE_GPU_ALLOW_GROWTH", "false", "TF_FORCE_GPU_ALLOW_GROWTH"),
        ("PYTORCH_ALLOC_CONF", "per_process_memory_fraction:0.1", "PYTORCH_ALLOC_CONF"),
        ("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True", "PYTORCH_ALLOC_CONF"),
    ],
)
def test_the_users_own_setting_stands(own, value, ours):
    assert variables(QUARTER, {}).keys() - variables(QUARTER, {own: value}).keys() == {ours}


def test_the_grace_starts_afresh_after_a_dip_or_an_unknown_reading():
    watchdog = Watchdog(QUARTER, grace=10)
    readings = {0: 21, 1: 22, 10: 22, 11: 20, 12: 22, 21: None, 22: 22, 31: 22, 32: 23}
    told = {
        now: breach.must_stop
        for now, size in readings.items()
        for breach in watchdog.check(now, {"GPU-a": size and size * GIB})
    }
    assert told == {1: False, 32: True}


def test_mig_instances_and_mps_clients_are_named_by_uuid():
    instance = QUARTER._replace(gpus=(QUARTER.gpus[0]._replace(uuid="MIG-a"),))
    assert variables(instance, {}, [0])["CUDA_VISIBLE_DEVICES"] == "MIG-a"
    assert (
        variables(QUARTER._replace(mps_pipe="/pipe"), {}, [0])["CUDA_VISIBLE_DEVICES"] == QUARTER.gpus[0].uuid
    )
