"""The one error that users see."""

START_FAILED_CODE = 125  # the exit code for a job that never started, as Docker has it


class TachoError(Exception):
    """An error for the user, whose message names the cause and the remedy."""
