"""The errors in a job's output: which it ended on, and which came first."""
