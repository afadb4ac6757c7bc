"""Every sample of a run, added up by the half minute, so that a verdict misses nothing and reads little."""
