"""The process that starts the job, stands in for it, and records how it ended."""
