"""What runs beside the job: a minimal supervisor, and a sampler in another process.

It imports only the standard library and nvidia-ml-py, and runs on Python 3.9+.
"""
