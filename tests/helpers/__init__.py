"""What several test files share. The real servers and machines are in `tests.rigs`."""
