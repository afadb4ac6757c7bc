"""Tests that need no rig, no PyTorch and no real clock. `make test-fast` runs these alone."""
