"""What to run: the validated spec that every way of asking produces."""
