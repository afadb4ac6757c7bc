"""The kinds of value in a job file. Each reads itself from a node, and describes itself in JSON Schema."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any, NamedTuple, Protocol

from tachograph.common.errors import TachoError
from tachograph.job.file_nodes import YamlNode
from tachograph.job.file_syntax import ValidationError

Schema = dict[str, Any]


class Kind(Protocol):
    def read(self, node: YamlNode, name: str) -> Any: ...

    def schema(self) -> Schema: ...


@dataclass(frozen=True)
class Scalar:
    wanted: str
    types: tuple[str, ...]  # what an editor's parser may make of it
    pattern: str | None = None  # in the syntax that Python and JSON Schema share
    convert: Callable[[str], Any] = str

    def read(self, node: YamlNode, name: str) -> Any:
        if node.text is None or (self.pattern and not re.fullmatch(self.pattern, node.text, re.ASCII)):
            raise _wrong(node, name, self.wanted)
        with _at(node.line):
            return self.convert(node.text)

    def schema(self) -> Schema:
        return {"type": list(self.types)} | ({"pattern": f"^({self.pattern})$"} if self.pattern else {})


@dataclass(frozen=True)
class Several:
    """A list, or one item alone."""

    item: Kind

    def read(self, node: YamlNode, name: str) -> Any:
        if node.is_plain and re.search(r", |^-\S", node.text or ""):
            raise ValidationError(
                node.line,
                f"{name} could be one item or several: write a list, as `[a, b]` or with `- ` before each, "
                "or put the one in quotes",
            )
        items = [node] if node.items is None else node.items
        for item in items:
            if item.is_null:
                raise ValidationError(item.line, f"an item of {name} is empty: fill it in, or take it out")
        return tuple(self.item.read(item, name if item is node else f"an item of {name}") for item in items)

    def schema(self) -> Schema:
        return {"anyOf": [{"type": "array", "items": self.item.schema()}, self.item.schema()]}


@dataclass(frozen=True)
class Command:
    word: Scalar

    def read(self, node: YamlNode, name: str) -> Any:
        if node.items is None:
            return self.word.read(node, name)
        words = [self.word.read(item, f"a word of {name}") for item in node.items]
        for item in node.items:
            if item.is_plain and not item.text:
                raise ValidationError(item.line, f'a word of {name} is empty: take it out, or write ""')
        gaps = [right.span[0] - left.span[1] for left, right in zip(node.items, node.items[1:])]
        for left, right, gap in zip(node.items, node.items[1:], gaps):
            if gap == 1 and max(gaps) > 1 and _look_like_one(left, right):
                joined = f"{left.text},{right.text}"
                raise ValidationError(
                    left.line,
                    f'{joined} could be one word or two: write "{joined}", or a space after the comma',
                )
        return words

    def schema(self) -> Schema:
        word = self.word.schema()
        words = {"type": "array", "minItems": 1, "items": {"type": [*word["type"], "null"]}}
        return {"anyOf": [words, word]}


@dataclass(frozen=True)
class Names:
    """A mapping whose keys are the user's own."""

    value: Scalar
    check: Callable[[str, str], object] = lambda key, value: None

    def read(self, node: YamlNode, name: str) -> Any:
        if node.entries is None:
            raise _wrong(node, name, "a mapping, with a `NAME: value` to each line")
        found = {}
        for key, (line, value) in node.entries.items():
            found[key] = self.value.read(value, f"{name}.{key}")
            with _at(line):
                self.check(key, found[key])
        return found

    def schema(self) -> Schema:
        return {"type": "object", "additionalProperties": {"type": [*self.value.types, "null"]}}


class Key(NamedTuple):
    kind: Kind
    description: str
    elsewhere: tuple[str, ...] = ()  # what other tools call it


@dataclass(frozen=True)
class KeyGroup:
    """A mapping with fixed keys, which `build` takes in snake case. One with no value is left out."""

    build: Callable[..., Any]
    keys: Mapping[str, Key]
    spare: str | None = None  # the prefix of keys that are ignored

    def read(self, node: YamlNode, name: str) -> Any:
        if node.entries is None:
            raise _wrong(
                node, name or "a job file", f"a mapping, with keys such as `{next(iter(self.keys))}: …`"
            )
        fields = {}
        for key, (line, value) in node.entries.items():
            if self.spare and key.startswith(self.spare):
                continue
            if key not in self.keys:
                raise ValidationError(
                    line, f"{key!r} is not a key{name and ' of '}{name}: {self._likely(key)}"
                )
            if not value.is_null:
                field = re.sub("[A-Z]", lambda capital: "_" + capital[0].lower(), key)
                fields[field] = self.keys[key].kind.read(value, f"{name}.{key}" if name else key)
                with _at(line):  # key by key, so that a refusal has the line that brought it
                    self.build(**fields)
        return self.build(**fields)

    def schema(self) -> Schema:
        properties = {
            name: {"description": key.description} | _or_null(key.kind.schema())
            for name, key in self.keys.items()
        }
        spare: Schema = {"patternProperties": {f"^{self.spare}": {}}} if self.spare else {}
        return {"type": "object", "properties": properties, **spare, "additionalProperties": False}

    def _likely(self, typed: str) -> str:
        fixes: dict[str, str] = {}
        for name, key in self.keys.items():
            if isinstance(key.kind, KeyGroup):
                for inner, its in key.kind.keys.items():
                    fix = f"write `{inner}`, indented under `{name}:`"
                    fixes |= dict.fromkeys((inner.lower(), *its.elsewhere), fix)
        for name, key in self.keys.items():
            fixes |= dict.fromkeys((name.lower(), *key.elsewhere), f"write `{name}`")
        close = get_close_matches(re.sub("[-_ ]", "", typed.lower())[:100], fixes, n=1, cutoff=0.75)
        return fixes[close[0]] if close else f"check its indentation, or use one of {', '.join(self.keys)}"


def _look_like_one(left: YamlNode, right: YamlNode) -> bool:
    """As in [train, --gpus, 0,1] or [train, --sets=dev,test]."""
    is_split = re.fullmatch(r".*\d,\d.*|.*=.*,[^-=][^=]*", f"{left.text},{right.text}")
    return left.is_plain and right.is_plain and bool(is_split)


def _or_null(schema: Schema) -> Schema:
    if "anyOf" in schema:
        return {"anyOf": [*schema["anyOf"], {"type": "null"}]}
    return schema | {"type": [*([schema["type"]] if schema["type"] == "object" else schema["type"]), "null"]}


def _wrong(node: YamlNode, name: str, wanted: str) -> ValidationError:
    if node.text is not None:
        found = repr(node.text if len(node.text) <= 60 else node.text[:60] + "…")
    else:
        found = "a mapping" if node.items is None else "a list"
    quote = wanted == "text"
    fix = "put it in quotes, as YAML gives `: `, [ and { a meaning" if quote else f"write {wanted}"
    return ValidationError(node.line, f"{name} is {found}{', not text' if quote else ''}: {fix}")


@contextmanager
def _at(line: int) -> Iterator[None]:
    try:
        yield
    except TachoError as error:
        raise ValidationError(line, str(error)) from None
