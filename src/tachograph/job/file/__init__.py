"""The job file: its YAML, its keys, and loading it as a `Job`."""
