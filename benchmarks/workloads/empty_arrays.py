"""Arrays of 1 MiB that are never touched: each is sampled, and nothing else is done.

Usage: empty_arrays.py [ROUNDS]
"""

import sys

import numpy as np

for _ in range(10_000 * (int(sys.argv[1]) if sys.argv[1:] else 300)):
    np.empty(1 << 17)
