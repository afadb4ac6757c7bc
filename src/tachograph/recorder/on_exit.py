"""Runs the user's `--on-exit` or `--on-finding` command."""

from __future__ import annotations

import signal

from tachograph.common.log import warn

_ON_EXIT_SECONDS = 60


def notify(command: str, verdict: str, is_sheltered: bool = False, flag: str = "--on-exit") -> None:
    """Gives the command the verdict's JSON. If `is_sheltered`, signals to our group do not reach it."""
    import subprocess  # here, since the supervisor seldom needs it

    try:
        subprocess.run(
            command,
            shell=True,
            input=verdict.encode(),
            stdout=2,  # stdout is the job's alone
            timeout=_ON_EXIT_SECONDS,
            check=True,
            start_new_session=is_sheltered,
            preexec_fn=lambda: _unblock_signals(is_sheltered),
        )
    except subprocess.CalledProcessError as error:
        warn(f"the {flag} command failed with code {error.returncode}")
    except subprocess.TimeoutExpired:
        warn(f"the {flag} command was ended after {_ON_EXIT_SECONDS} s")
    except OSError as error:
        warn(f"the {flag} command could not start ({error.strerror})")


def _unblock_signals(is_sheltered: bool) -> None:
    # What the group was sent between the fork and the new session is pending by now.
    while is_sheltered and signal.sigtimedwait(signal.sigpending(), 0):
        pass
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
