"""Libraries that are installed only on request."""

from __future__ import annotations

from importlib import import_module

from tachograph.common.errors import TachoError


def require(extra: str, *modules: str) -> None:
    """Import the modules, or name the command that installs them."""
    for module in modules:
        try:
            import_module(module)
        except ImportError as error:
            raise TachoError(
                f"this needs the {extra} extra ({error}): "
                f"run `pip install '.[{extra}]'` in a clone of Tachograph"
            ) from None
