import json
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from tachograph.common.units import GIB
from tests.helpers import needs
from tests.rigs import nvml, portable

HERE = Path(__file__).parent
USERS = (61001, 61002)
REQUESTS_EACH, AT_ONCE_EACH = 100, 10


def test_the_allocator_never_overbooks_nor_refuses_what_fits(machine):
    env = machine.tacho.env | {"PYTHONPATH": str(HERE.parents[1])}
    subprocess.run(
        [sys.executable, HERE / "allocator_model.py"], env=env, cwd=machine.tacho.folder, check=True
    )


def test_racing_users_and_random_kills_overbook_nothing_and_leave_nothing(
    machine, nvml_library, portable_tacho
):
    needs.root()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for source in (nvml_library / "libnvidia-ml.so.1", HERE / "racer.py"):
            shutil.copy(source, folder)
        driver = nvml.Driver(folder, folder / "nvml")
        driver.set(count=4)
        (folder / "log").touch()
        subprocess.run(["chmod", "a+rwx", folder, *folder.iterdir()], check=True)
        racers = [
            subprocess.Popen(
                [
                    portable.SYSTEM_PYTHON,
                    "-B",
                    "racer.py",
                    *map(str, (folder, user, REQUESTS_EACH, AT_ONCE_EACH)),
                ],
                env=driver.env | {"PYTHONPATH": str(portable_tacho), "PATH": "/usr/bin:/bin"},
                cwd=folder,
                user=user,
                group=user,
                extra_groups=[],
                umask=0o077,
                stderr=(folder / f"said-{user}").open("a"),
            )
            for user in USERS
        ]
        codes = [racer.wait() for racer in racers]
        said = "".join(path.read_text() for path in folder.glob("said-*"))
        assert codes == [0, 0] and "Traceback" not in said and "failed" not in said, said[-3000:]
        ran, outcomes = replay((folder / "log").read_text())
        assert outcomes.total() == 200 and outcomes.keys() <= {0, 125, -9}
        assert outcomes[-9] and {int(name.split("-")[0]) for name in ran} == set(USERS)
        machine.tacho.env |= driver.env
        assert machine.holders() == [[]] * 4 and not list(driver.shares.iterdir())


def replay(log):
    """Checks each start against the jobs that were running at that moment."""
    requests, running, ran, ended, outcomes = {}, {}, set(), set(), Counter()
    for line in log.splitlines():
        sign, name, rest = [*line.split(" ", 2), ""][:3]
        if sign == "?":
            requests[name] = json.loads(rest)
        elif sign == "=":
            outcomes[int(rest)] += 1
        elif sign == "-":
            ended.add(name)
            running.pop(name, None)
        elif name not in ended:
            ran.add(name)
            running[name] = set(rest.split(","))
            assert len(running[name]) == requests[name]["count"]
            for uuid in running[name]:
                check_fits([requests[other] for other, uuids in running.items() if uuid in uuids])
    return ran, outcomes


def check_fits(together):
    if len(together) > 1:
        assert all(each["memory"] or each["compute"] for each in together), together
    assert sum(each["compute"] or 0 for each in together) <= 100, together
    assert sum(each["memory"] or (each["compute"] or 0) * 0.79 * GIB for each in together) <= 80 * GIB, (
        together
    )
