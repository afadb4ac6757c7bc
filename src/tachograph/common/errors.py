"""The one error that users see."""


class TachoError(Exception):
    """A refusal whose message names the cause and the remedy."""
