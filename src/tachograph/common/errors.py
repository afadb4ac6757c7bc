"""The one error that users see."""


class TachoError(Exception):
    """An error for the user, whose message names the cause and the remedy."""
