"""Taking the job's GPU share, holding it while the job lives, and enforcing it."""
