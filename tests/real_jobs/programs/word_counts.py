"""Needs only the standard library, so that any launcher can start it. Argument: leak."""

import os
import sys
import time

print("pid python", os.getpid(), flush=True)
seen, total = [], 0
for page in range(1000 if sys.argv[1:] else 10):
    text = f"page {page} " * 100_000  # leaks
    total += len(text)
    if sys.argv[1:]:
        seen.append(text)
    time.sleep(0.025)
print("result", total)
