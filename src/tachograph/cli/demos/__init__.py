"""Small jobs that go wrong, for `tacho demo`."""
