"""A container of this machine's Docker."""
