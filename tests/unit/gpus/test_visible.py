"""Reading an inherited CUDA_VISIBLE_DEVICES."""

import pytest

from tachograph.common.errors import TachoError
from tachograph.gpus.inventory import GpuInfo
from tachograph.gpus.visible import numbers_of, visible

GPUS = [
    GpuInfo("GPU-aa11", 0, "H100"),
    GpuInfo("GPU-aa22", 2, "H100"),  # this cgroup may not open GPU 1
    GpuInfo("MIG-cc11", 3, "H100 MIG 1g", mig_parent="GPU-bb11", mig_ids="1/0"),
    GpuInfo("MIG-cc22", 3, "H100 MIG 2g", mig_parent="GPU-bb11", mig_ids="2/0"),
]


@pytest.mark.parametrize(
    ("value", "positions"),
    [
        ("", []),
        ("-1", []),
        ("1", [1]),
        ("0, 1", [0, 1]),
        ("1,9,0", [1]),
        ("2", [2, 3]),
        ("GPU-aa2", [1]),
        ("GPU-aa", []),
        ("GPU-bb11", [2, 3]),
        ("MIG-cc22,nonsense,0", [3]),
        ("MIG-GPU-bb11/1/0", [2]),
    ],
)
def test_cuda_visible_devices_is_read_as_cuda_reads_it(value, positions):
    assert visible(GPUS, {"CUDA_VISIBLE_DEVICES": value}) == [GPUS[position] for position in positions]


def test_a_number_among_different_models_is_not_guessed_at():
    mixed, env = [GpuInfo("GPU-a", 0, "T4"), GpuInfo("GPU-b", 1, "H100")], {"CUDA_VISIBLE_DEVICES": "0"}
    with pytest.raises(TachoError, match="ambiguous"):
        visible(mixed, env)
    assert visible(mixed, env | {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}) == mixed[:1]


@pytest.mark.parametrize(
    ("first", "last", "numbers"),
    [
        ({}, {}, [1]),
        ({}, {"fault": "lost"}, [1]),
        ({"fault": "lost"}, {}, None),
        ({"mig_parent": "GPU-x"}, {}, None),
        ({"pci_bus_id": None}, {}, None),
        ({}, {"pci_bus_id": "00"}, None),
    ],
)
def test_numbers_are_given_only_where_cuda_is_sure_to_agree(first, last, numbers):
    gpus = [GpuInfo(f"GPU-{index}", index, pci_bus_id=f"0{index + 1}") for index in range(3)]
    assert numbers_of(["GPU-1"], [gpus[0]._replace(**first), gpus[1], gpus[2]._replace(**last)]) == numbers
