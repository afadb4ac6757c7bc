"""What logind does to a detached job, read from trees of plain files."""

import pytest

from tachograph.system import systemd

SESSION, SERVICE = (
    "/user.slice/user-1234.slice/session-2.scope",
    "/user.slice/user-1234.slice/user@1234.service/app",
)


@pytest.mark.parametrize(
    ("cgroup", "files", "expected"),
    [
        (SESSION, {}, ["RemoveIPC"]),
        (SESSION, {"var/lib/systemd/linger/1234": ""}, []),
        (
            SESSION,
            {"etc/systemd/logind.conf": "#KillUserProcesses=yes\nRemoveIPC = no"},
            ["KillUserProcesses"],
        ),
        (
            SESSION,
            {
                "etc/systemd/logind.conf": "RemoveIPC=yes",
                "usr/lib/systemd/logind.conf.d/a.conf": "RemoveIPC=no",
            },
            [],
        ),
        (SESSION, {"etc/systemd/logind.conf": "KillUserProcesses=1\nKillExcludeUsers=1234\nRemoveIPC=0"}, []),
        (SERVICE, {}, ["systemd will end", "RemoveIPC"]),
        ("/system.slice/slurmd.service", {}, []),
    ],
)
def test_what_logind_does_at_logout(tmp_path, cgroup, files, expected):
    for name, content in {"run/systemd/seats/seat0": "", "proc/self/cgroup": f"0::{cgroup}", **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content + "\n")
    risks = systemd.logout_risks(1234, root=str(tmp_path))
    assert len(risks) == len(expected)
    assert all(word in risk and "enable-linger" in risk for word, risk in zip(expected, risks))
