"""The machine's GPUs."""
