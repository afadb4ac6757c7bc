"""Blocks of 256 KiB, allocated and zeroed under 900 frames. Usage: deep_stack.py [ROUNDS]"""

import sys


def descend(depth, count):
    if depth:
        descend(depth - 1, count)
    else:
        for _ in range(count):
            bytearray(256 << 10)


descend(900, 1000 * (int(sys.argv[1]) if sys.argv[1:] else 200))
