"""What runs in a pod. Each of `job`, `courier` and `visitor` is the program of one process there."""
