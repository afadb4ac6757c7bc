"""The heap sampler that is preloaded into a job, and its readers. See docs/heap-sampler.md."""
