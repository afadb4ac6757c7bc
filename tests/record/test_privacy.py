"""What a real run leaves in the store."""

import stat


def test_the_record_is_private_and_holds_no_environment_values(tacho):
    tacho.env["API_TOKEN"] = "secret-inherited"
    job = ["sh", "-c", 'sh -c "sleep 0.4; : $API_TOKEN $OTHER"; :']
    tacho.run(job, "--env", "OTHER=secret-given", "--on-exit", ": secret-hook", umask=0)
    for path in (tacho.home / "runs").rglob("*"):
        assert stat.S_IMODE(path.stat().st_mode) == (0o700 if path.is_dir() else 0o600)
        assert path.is_dir() or b"secret" not in path.read_bytes()
