"""Sent as text to an image's Python, which may be of any age. It prints what tacho needs to know of it."""

import os
import sys


def trial(bundle, entry_code):  # type: ignore[no-untyped-def]
    facts = {"python": sys.executable, "uid": os.geteuid(), "version": tuple(sys.version_info[:2])}
    newer = [
        os.path.join(folder, "python3." + str(minor))
        for minor in range(30, 8, -1)
        for folder in os.environ.get("PATH", "").split(":")
    ]
    facts["newer"] = [path for path in newer if os.access(path, os.X_OK)]
    facts["has_py_spy"] = os.path.lexists(os.path.join(os.path.dirname(sys.executable), "py-spy"))
    try:
        facts["has_glibc"] = bool(os.confstr("CS_GNU_LIBC_VERSION"))
    except (ValueError, OSError):
        facts["has_glibc"] = False
    if facts["version"] >= (3, 9):  # type: ignore[operator]
        sys.path.append(bundle)
        try:
            exec(entry_code, {})  # this also leaves the modules compiled, for jobs that cannot write them
        except ImportError as error:
            facts["lacks"] = str(error)
    sys.stdout.write("\nfacts: " + repr(facts) + "\n")  # not JSON, which a trimmed Python may lack
