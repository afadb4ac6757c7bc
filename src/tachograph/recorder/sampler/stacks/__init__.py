"""The sampler's thread that records stacks."""
