"""The job's stdout and stderr, on their way to their destination and to the record."""
