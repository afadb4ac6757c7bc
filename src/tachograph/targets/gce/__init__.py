"""Compute Engine instances that the user already has: SSH, with a temporary key for each login."""
