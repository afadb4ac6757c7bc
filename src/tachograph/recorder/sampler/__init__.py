"""The process that reads the probes and appends their samples to the record."""
