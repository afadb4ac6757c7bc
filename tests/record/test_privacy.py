"""What a real run leaves in the store."""

import stat

from tachograph.record.events import ProcessNamed
from tests.helpers.command import until


def test_the_record_is_private_and_holds_no_environment_values(tacho):
    tacho.env["API_TOKEN"] = "secret-inherited"
    job = ["sh", "-c", 'sh -c "read line; : $API_TOKEN $OTHER"; :']
    process = tacho.start("run", "--env", "OTHER=secret-given", "--on-exit", ": secret-hook", *job, umask=0)
    until(lambda: len(until(tacho.recordings)[0].events_of(ProcessNamed)) >= 2)
    process.communicate("\n")
    for path in (tacho.home / "runs").rglob("*"):
        assert stat.S_IMODE(path.stat().st_mode) == (0o700 if path.is_dir() else 0o600)
        assert path.is_dir() or b"secret" not in path.read_bytes()
