"""The one error that users see, and the exit codes that are not the job's own."""

START_FAILED_CODE = 125  # the exit code for a job that never started, as Docker has it


class TachoError(Exception):
    """An error for the user, whose message names the cause and the remedy."""


def exit_code_for(number: int) -> int:
    """What a shell or a container runtime reports for a process that this signal ended."""
    return 128 + number
