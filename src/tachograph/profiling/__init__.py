"""Profiles and stacks on demand: which processes, what they hold, and the ways to show it."""
