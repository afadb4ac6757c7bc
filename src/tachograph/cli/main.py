"""The list of commands, and the one place where an error becomes a message and an exit code.

The parser is argparse because importing Typer takes longer than all the rest of starting a job.
"""

from __future__ import annotations

import gc
import io
import os
import re
import signal
import sys
from argparse import ArgumentParser
from importlib import import_module
from typing import NoReturn

from tachograph import __version__
from tachograph.common.errors import START_FAILED_CODE, TachoError, exit_code_for

# Reading a record makes many rows and no cycles. At Python's 700, collecting takes a third of the time.
_OBJECTS_BETWEEN_COLLECTIONS = 100_000

# Each is a module in `commands`, with `add_arguments(parser)` and `execute(arguments)`.
COMMANDS = {
    "run": "Run a job and record it. Exits as the job did, or with 125 if it could not start.",
    "watch": "Record a process that is already running. Ctrl-C leaves it running.",
    "ls": "List the runs, newest first.",
    "why": "Say why a run ended as it did, or how it is doing.",
    "diff": "Say what differs between two runs: lines, figures, and what they were run with.",
    "logs": "Print a run's stdout to stdout, and its stderr to stderr.",
    "stop": "Stop a running job and all its processes.",
    "rm": "Remove runs that have ended.",
    "profile": "Show which lines hold a process's memory, live or after the run.",
    "stacks": "Print the Python stacks of every process of a run.",
    "ui": "Open the dashboard: every run's verdict, timeline and flame graphs.",
    "report": "Write a run's verdict, timeline and flame graphs as one HTML file.",
    "export": "Write a run's metrics for other tools.",
    "fetch": "Bring back the outputs of a run on another machine.",
    "gpus": "List the GPUs, what is left of each, and who holds the rest.",
    "agent": "Publish this Kubernetes node's GPUs as devices that pods can share.",
    "doctor": "List what can be seen and done on this machine, and how to get the rest.",
    "kernel": "Install a Jupyter kernel whose every session is recorded.",
    "bundle": "Write tacho as one small file that needs only Python.",
    "demo": "Run a small job that leaks, hangs or slows down, and print the verdict.",
}
_USAGE_ERROR = 2


class _ArgumentParser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise _UsageError(f"{message}. See `{self.prog} --help`.")


class _UsageError(TachoError):
    pass


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a job's paths may not fit this locale
        sys.stdout.reconfigure(errors="backslashreplace")
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    words = sys.argv[1:] or ["--help"]
    try:
        _dispatch(words)
        sys.stdout.flush()
    except BrokenPipeError:  # as in `tacho logs | head`
        os._exit(exit_code_for(signal.SIGPIPE))
    except KeyboardInterrupt:
        sys.exit(exit_code_for(signal.SIGINT))
    except (TachoError, OSError) as error:
        print(f"tacho: {error}", file=sys.stderr)
        if words[0] == "run":  # it passes the job's exit code on, so its own failures must look different
            sys.exit(START_FAILED_CODE)
        sys.exit(_USAGE_ERROR if isinstance(error, _UsageError) else 1)


def _dispatch(words: list[str]) -> None:
    # An abbreviated flag would stop working when a later release adds a similar one.
    parser = _ArgumentParser(
        "tacho", description="Run an ML job, record it, and learn why it died or crawled.", allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=f"tacho {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if name == words[0]:  # only its module is imported, so that a job starts soon
            module = import_module(f"tachograph.cli.commands.{name}")
            module.add_arguments(command)
            command.set_defaults(execute=module.execute)
    if words[0].startswith("-") and words[0] not in ("-h", "--help", "--version"):
        raise _UsageError(
            f"{words[0]!r} must come after a command, as in `tacho ls --json`: see `tacho --help`"
        )
    arguments, unknown = parser.parse_known_args(words)
    if unknown:
        raise _UsageError(_unknown_word(unknown[0], commands.choices[words[0]]))
    arguments.execute(arguments)


def _unknown_word(word: str, command: ArgumentParser) -> str:
    from difflib import get_close_matches

    similar = get_close_matches(word.partition("=")[0], re.findall(r"--[\w-]+", command.format_help()), n=1)
    hint = f"did you mean {similar[0]}?" if similar else f"see `{command.prog} --help`"
    return f"`{command.prog}` does not take {word!r}: {hint}"
