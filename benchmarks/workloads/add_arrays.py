"""Sums of 256 KiB arrays: nearly every result is sampled. Usage: add_arrays.py [ROUNDS]"""

import sys

import numpy as np

a = np.ones(256 << 10, "u1").view("f8")
for _ in range(1000 * (int(sys.argv[1]) if sys.argv[1:] else 100)):
    a + a
