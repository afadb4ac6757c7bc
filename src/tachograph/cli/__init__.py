"""The `tacho` command. Each command imports what it needs when it runs, so that a job starts soon."""
