"""Compute Engine instances that the user already has: SSH, with a key that is lent for each login."""
