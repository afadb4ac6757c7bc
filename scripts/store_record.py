"""Keeps a real run in tests/record/stored, with its verdict, for the unit tests.

    store_record.py add RUN_FOLDER NAME [--replace OLD=NEW]...
    store_record.py judge [NAME]...

`add` stores a copy that names nothing of this machine, and that reads the same anywhere and at any time.
`judge` writes the verdicts again, after a change that is meant to alter them.
"""

import argparse
import gzip
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from tachograph.record import layout, machine
from tachograph.record.output import OutputReader, OutputWriter
from tachograph.record.placement import placements_in

ROOT = Path(__file__).resolve().parents[1]
STORED = ROOT / "tests/record/stored"

NEUTRAL_NODE = "node-1"
NEUTRAL_BOOT = "00000000-0000-0000-0000-000000000000"
# A test's own folder, under pytest's default base or one named like it, with or without xdist.
TEST_FOLDER = rb"/tmp/pytest-[\w-]+(?:/pytest-\d+)?(?:/popen-gw\d+)?/[\w-]+"
# Locks, caches, and what only a live run needs.
LEFT_OUT = shutil.ignore_patterns(
    layout.ALIVE, layout.RESERVE, layout.INDEX, layout.CAPTURES, "*.launcher", "*.lock"
)
BINARY = (
    layout.SAMPLES,
    layout.SUMMARY,
    layout.COLLECTIVES,
    layout.GPU_HEAP,
    *layout.HEAP_STREAMS,
    *layout.STACK_LEVELS,
)
BINARY_PREFIXES = layout.OUTPUT_PREFIX, layout.STACK_SAMPLES_PREFIX


class Neutralizer:
    """Replaces the paths, the host name and the boot ids that are peculiar to the machine of a run."""

    def __init__(self, run, replacements):
        names = {sys.prefix: "/venv", sys.base_prefix: "/usr/local", str(ROOT): "/app"}
        names |= {str(Path.home()): "/home/user", **replacements}
        for path in (run / layout.MANIFEST, *run.glob(f"{layout.RECORDERS}/*/{layout.METADATA}")):
            content = json.loads(path.read_text())
            if boot := content.get("place", content).get("boot_id"):
                names[boot] = NEUTRAL_BOOT
        for system_wide in ("/usr", "/usr/local"):
            names.pop(system_wide, None)
        names[machine.here().node] = NEUTRAL_NODE
        self._names = {old.encode(): new.encode() for old, new in names.items()}
        # The longest first, since one may begin another.
        olds = b"|".join(map(re.escape, sorted(self._names, key=len, reverse=True)))
        self._pattern = re.compile(rb"%s|(?:(?=/)|(?<![\w-]))(?:%s)(?![\w-])" % (TEST_FOLDER, olds))

    def replace(self, data):
        return self._pattern.sub(lambda found: self._names.get(found[0], b"/job"), data)

    def replace_in_place(self, data):
        """Keeps each line's length, since lines are known by their offsets."""
        lines = [self.replace(line).ljust(len(line)) for line in data.split(b"\n")]
        if len(replaced := b"\n".join(lines)) != len(data):
            sys.exit("a name in the stacks would get longer: run the job from a longer path")
        return replaced

    def rewrite_output(self, folder):
        """A name may span two chunks, and the offsets must still show only the holes that there were."""
        chunks = list(OutputReader(str(folder)).read())
        for segment in folder.glob(f"{layout.OUTPUT_PREFIX}*"):
            segment.unlink()
        pieces = {
            stream: self._replace_across([chunk.data for chunk in chunks if chunk.stream == stream])
            for stream in {chunk.stream for chunk in chunks}
        }
        writer, shift = OutputWriter(str(folder)), 0
        for chunk in chunks:
            data = next(pieces[chunk.stream])
            if data:
                writer.append(chunk._replace(offset=chunk.offset + shift, data=data))
            shift += len(data) - len(chunk.data)

    def _replace_across(self, pieces):
        whole, start, end = b"".join(pieces), 0, 0
        spans = [found.span() for found in self._pattern.finditer(whole)]
        for piece in pieces:
            end += len(piece)
            cut = next((last for first, last in spans if first < end < last), end)
            yield self.replace(whole[start:cut])
            start = cut


def add(run, name, replacements):
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(run, Path(scratch, name), ignore=LEFT_OUT)
        neutralizer = Neutralizer(copy, replacements)
        for path in filter(Path.is_file, copy.rglob("*")):
            if path.name == layout.STACK_NAMES:
                path.write_bytes(neutralizer.replace_in_place(path.read_bytes()))
            elif path.name not in BINARY and not path.name.startswith(BINARY_PREFIXES):
                path.write_bytes(neutralizer.replace(path.read_bytes()))
        for folder in copy.glob(f"{layout.RECORDERS}/*"):
            neutralizer.rewrite_output(folder)
        manifest = json.loads((copy / layout.MANIFEST).read_text())
        layout.write_json(str(copy / layout.MANIFEST), manifest | {"id": name, "name": name})
        _complete_placements(copy)
        _archive(copy, STORED / f"{name}.tar.gz")


def _complete_placements(run):
    """So that no reader ever contacts the target."""
    placements = placements_in(run)
    shutil.rmtree(run / layout.TARGETS, ignore_errors=True)
    for placement in placements:
        placement.is_complete = True
        placement.save()


def _archive(folder, path):
    """The files are dated 1970, since a recent date would pass for a live recorder's heartbeat."""

    def anonymous(member):
        member.mtime = member.uid = member.gid = 0
        member.uname = member.gname = ""
        member.mode = 0o700 if member.isdir() else 0o600
        return member

    with gzip.GzipFile(path, "wb", mtime=0) as packed, tarfile.open(fileobj=packed, mode="w") as archive:
        archive.add(folder, folder.name, filter=anonymous)


def judge(name, tacho):
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run(["tar", "-xzf", STORED / f"{name}.tar.gz", "-C", scratch], check=True)
        env = os.environ | {"TACHO_HOME": scratch}
        verdict = subprocess.check_output([tacho, "why", "--json", Path(scratch, name)], env=env)
    (STORED / f"{name}.json").write_bytes(verdict)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--tacho", default=Path(sys.executable).with_name("tacho"), help="the one to judge by"
    )
    actions = parser.add_subparsers(dest="action", required=True)
    adding = actions.add_parser("add")
    adding.add_argument("run", type=Path)
    adding.add_argument("names", nargs=1, metavar="name")
    adding.add_argument("--replace", action="append", default=[], metavar="OLD=NEW")
    actions.add_parser("judge").add_argument("names", nargs="*", metavar="name")
    arguments = parser.parse_args()

    if arguments.action == "add":
        add(arguments.run, *arguments.names, dict(pair.split("=", 1) for pair in arguments.replace))
    for name in arguments.names or sorted(path.stem for path in STORED.glob("*.json")):
        judge(name, arguments.tacho)


if __name__ == "__main__":
    main()
