"""Profiles: amounts of memory or time, by the stack that they belong to."""
