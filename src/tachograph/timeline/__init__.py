"""What a run used over time, thinned to the pixels that will show it."""
