"""What a real run leaves in the store."""

import random
import stat

from tachograph.diagnosis.diagnose import diagnose
from tachograph.export import frames
from tachograph.record.run import StoredRun
from tests.helpers.command import python


def test_the_record_is_private_and_holds_no_environment_values(tacho):
    tacho.env["API_TOKEN"] = "secret-inherited"
    job = ["sh", "-c", 'sh -c "sleep 0.4; : $API_TOKEN $OTHER"; :']
    tacho.run(job, "--env", "OTHER=secret-given", "--on-exit", ": secret-hook", umask=0)
    for path in (tacho.home / "runs").rglob("*"):
        assert stat.S_IMODE(path.stat().st_mode) == (0o700 if path.is_dir() else 0o600)
        assert path.is_dir() or b"secret" not in path.read_bytes()


def test_a_record_with_any_file_cut_short_or_missing_still_gives_a_verdict(tacho):
    tacho.run(python("import time; held = b'x' * (99 << 20); time.sleep(0.6); raise KeyError"))
    run, chance = StoredRun.open(next(tacho.home.glob("runs/*"))), random.Random(0)
    causes = set()
    for path in sorted(run.folder.glob("recorders/*/*")):
        whole = path.read_bytes()
        for size in [None, *(chance.randrange(len(whole) + 1) for _ in range(15))] * (
            path.name != "recorder.json"
        ):
            path.unlink() if size is None else path.write_bytes(whole[:size])
            causes.add(diagnose(run, run.recordings()).cause)
            assert frames.whole(run.recordings())["value"].is_finite().all()
        path.write_bytes(whole)
    assert "error" in causes and causes <= {"error", "lost", "running"}
