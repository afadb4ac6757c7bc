"""A machine reached through the system's `ssh`."""
