"""The `tacho` command."""
