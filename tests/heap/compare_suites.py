"""Run CPython's and NumPy's own tests with and without the sampler, and fail if any result differs.

Usage: python tests/heap/compare_suites.py [--python PYTHON]... [--no-numpy] [MODULE]...

It takes about half an hour. PYTHON must have its `test` package, as Debian's has after `make rigs`.
"""

import argparse
import collections
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

from tachograph.heap import preload
from tachograph.heap.watcher import read_heaps

MODULES = """test_threading test_thread test_fork1 test_subprocess test_mmap test_ctypes
    test_multiprocessing_fork test_multiprocessing_forkserver test_multiprocessing_spawn""".split()  # noqa: SIM905


def outcomes(command, env):
    """How many times each test had each outcome."""
    with tempfile.TemporaryDirectory() as scratch:
        report = Path(scratch, "report.xml")
        with Path(scratch, "log").open("w+") as log:
            done = subprocess.run(
                [*command, f"--junit-xml={report}"],
                env=env,
                cwd=scratch,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
            if not report.exists():
                log.seek(0)
                sys.exit(
                    f"{' '.join(command)} exited {done.returncode} with no report:\n{log.read()[-3000:]}"
                )
        found = collections.Counter()
        for case in ElementTree.parse(report).iter("testcase"):
            marks = {child.tag for child in case} & {"error", "failure", "skipped"}
            found[case.get("classname", ""), case.get("name"), min(marks, default="passed")] += 1
        return found


def compare(title, command):
    plain = outcomes(command, os.environ)
    env, folder = preload.prepare(dict(os.environ))
    try:
        sampled = outcomes(command, env)
        was_sampled = any(heap.bytes for heap in read_heaps(folder))
    finally:
        preload.remove(folder)
    totals = collections.Counter(outcome for _, _, outcome in sampled.elements())
    verdict = "NOT SAMPLED" if not was_sampled else "same" if plain == sampled else "DIFFERENT"
    print(f"{title}: {verdict} {dict(totals)}", flush=True)
    for label, only in ("without", plain - sampled), ("with", sampled - plain):
        for test in only:
            print(f"  only {label} the sampler:", *test, flush=True)
    return verdict == "same"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", action="append")
    parser.add_argument("--no-numpy", action="store_true")
    parser.add_argument("modules", nargs="*", default=MODULES)
    arguments = parser.parse_args()
    results = [
        compare(f"{python} {module}", [os.path.abspath(python), "-m", "test", module])
        for python in arguments.python or ["/usr/bin/python3"]
        for module in arguments.modules
    ]
    if not arguments.no_numpy:
        pytest = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-m", "not slow"]
        results.append(compare("numpy._core", [*pytest, "--pyargs", "numpy._core"]))
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
