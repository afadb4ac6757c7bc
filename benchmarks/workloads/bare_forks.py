"""Children that exit at once. Usage: bare_forks.py [ROUNDS]"""

import os
import sys

held = bytearray(1 << 21)  # so that the parent has a heap file
for _ in range(100 * (int(sys.argv[1]) if sys.argv[1:] else 10)):
    if not os.fork():
        os._exit(0)
    os.wait()
