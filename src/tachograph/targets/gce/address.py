"""gce://PROJECT/ZONE/INSTANCE[?OPTIONS], or a pool: gce://PROJECT[/ZONE]?label=KEY=VALUE"""

from __future__ import annotations

import getpass
import re
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import unquote

from tachograph.common.errors import TachoError

_NAME = r"[a-z](?:[-a-z0-9]{0,61}[a-z0-9])?"
_PATH = rf"gce://([a-z0-9][-a-z0-9.:]{{0,127}})(?:/({_NAME})(?:/({_NAME}))?)?/?"
_USER = r"[A-Za-z0-9_][A-Za-z0-9._-]{0,31}"
_OPTIONS = {
    "address": ("internal|external", "internal or external"),
    "start": ("true|false", "true or false"),
    "user": (_USER, "a Linux user's name"),
    "python": (r"[^\0]+", "a path"),
    "label": (r"[\w-]{1,63}=[\w-]{0,63}", "KEY=VALUE, such as label=pool=a100"),
}


@dataclass(frozen=True)
class Address:
    """A parsed gce:// target."""

    url: str
    project: str
    zone: str  # empty for a pool in every zone
    instance: str  # empty for a pool
    labels: dict[str, str]
    options: dict[str, str]

    @classmethod
    def parse(cls, url: str) -> Address:
        path, _, query = url.partition("?")
        labels, options = {}, {}
        for setting in filter(None, query.split("&")):
            name, _, value = map(unquote, setting.partition("="))
            if name not in _OPTIONS:
                raise TachoError(f"{url} has the unknown option {name!r}: use {', '.join(_OPTIONS)}")
            pattern, wanted = _OPTIONS[name]
            if not re.fullmatch(pattern, value):
                raise TachoError(f"in {url}, {name} cannot be {value!r}: write {wanted}")
            if name == "label":
                label, _, labelled_as = value.partition("=")
                labels[label] = labelled_as
            else:
                options[name] = value
        found = re.fullmatch(_PATH, path)
        if not found or bool(found[3]) == bool(labels):
            raise TachoError(
                f"{url!r} is not a Compute Engine target: write gce://PROJECT/ZONE/INSTANCE in lower case, "
                "or gce://PROJECT[/ZONE]?label=KEY=VALUE for a pool"
            )
        return cls(url, found[1], found[2] or "", found[3] or "", labels, options)

    @property
    def path(self) -> dict[str, str]:
        """The instance's identity, as the API's methods take it."""
        return {"project": self.project, "zone": self.zone, "instance": self.instance}

    @property
    def user(self) -> str:
        """The user to log in as: by default the local name, as gcloud chooses.

        Google's images refuse root.
        """
        if "user" in self.options:
            return self.options["user"]
        with suppress(KeyError, OSError):  # a container's uid may have no name
            if (local := getpass.getuser()) != "root" and re.fullmatch(_USER, local):
                return local
        return "tacho"

    def member(self, zone: str, instance: str) -> str:
        settings = self.url.partition("?")[2].split("&")
        query = "&".join(setting for setting in settings if not setting.startswith("label="))
        return f"gce://{self.project}/{zone}/{instance}?{query}".removesuffix("?")
