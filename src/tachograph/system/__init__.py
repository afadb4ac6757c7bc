"""Linux as the recorder and the targets see it: procfs, cgroups, the kernel log and system calls."""
