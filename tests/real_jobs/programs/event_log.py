"""Keeps a little of each batch of events. Argument: strings, or tuples."""

import sys
import time

kept = []
for batch in range(2000):
    if sys.argv[1] == "strings":
        events = [f"{batch:400}" for _ in range(8000)]
        del events
        kept += [f"{batch:400}" for _ in range(2000)]  # keeps strings
    else:
        for _ in range(5):
            events = [(it, it, it, it, it, it, it, it) for it in [batch] * 1500]  # frees tuples
            del events
            kept += [(it, it, it, it, it, it, it, it) for it in [batch] * 1500]  # keeps tuples
    time.sleep(0.015)
