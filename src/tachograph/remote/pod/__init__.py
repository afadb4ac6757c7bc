"""What runs in a pod. Each of `job`, `sidecar` and `exec_handler` is the program of one process there."""
