"""Styles, scripts and data as one HTML document. An import map names the scripts, so nothing is built."""

from __future__ import annotations

import base64
import html
import json
import secrets
from pathlib import Path
from string import Template

_OWN_FOLDER = Path(__file__).with_name("page")


def html_page(
    title: str, entry: str, data: object, folder: Path | None = None, has_server: bool = False
) -> str:
    """A document that starts the module `entry` with `data`. `folder` adds styles and modules."""
    files = [file for each in (_OWN_FOLDER, folder) if each for file in sorted(each.iterdir())]
    nonce = secrets.token_urlsafe()
    # Charts set styles inline, and draw heat maps as images.
    policy = f"default-src 'none'; script-src 'nonce-{nonce}'; style-src 'unsafe-inline'; img-src data: blob:"
    return Template((_OWN_FOLDER / "shell.html").read_text("utf-8")).substitute(
        title=html.escape(title),
        policy=policy
        + "; base-uri 'none'; form-action 'none'"
        + ("; connect-src 'self'" if has_server else ""),
        nonce=nonce,
        style="".join(file.read_text("utf-8") for file in files if file.suffix == ".css"),
        modules=json.dumps({"imports": {file.stem: _as_url(file) for file in files if file.suffix == ".js"}}),
        entry=entry,
        # Without `<`, nothing that the job named can end the element that holds it.
        data=to_json(data).replace("<", "\\u003c"),
    )


def to_json(content: object) -> str:
    """JSON in ASCII, which can hold even a file name that is not UTF-8. Dataclasses become objects."""
    return json.dumps(content, separators=(",", ":"), default=vars)


def _as_url(module: Path) -> str:
    source = module.read_bytes() + f"//# sourceURL={module.name}".encode()
    return "data:text/javascript;charset=utf-8;base64," + base64.b64encode(source).decode()
