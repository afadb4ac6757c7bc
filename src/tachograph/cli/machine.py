"""The commands about this machine."""

from tachograph.cli.runs import Json


def doctor(as_json: Json = False) -> None:
    """List what can be seen and done on this machine, and how to get the rest."""
    from tachograph.cli import checkup

    checkup.show(as_json)


def demo() -> None:
    """Run a small leaking job until the kernel kills it, and print the verdict."""
    from tachograph.cli import demonstration

    demonstration.show()
