"""The kinds of value in a job file. Each reads itself from a node, and describes itself in JSON Schema."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any, NamedTuple, Protocol

from tachograph.common.errors import TachoError
from tachograph.job.file.yaml_tree import ValidationError, YamlNode

Schema = dict[str, Any]

_MAX_QUOTED_CHARACTERS = 60  # of a wrong value, in its error
_MAX_COMPARED_CHARACTERS = 100  # of an unknown key, since difflib's time is quadratic
_MIN_SIMILARITY = 0.75  # for a key to be suggested


class ValueKind(Protocol):
    """What a key's value may be. The `name` given to `read` is what errors call the value."""

    def read(self, node: YamlNode, name: str) -> Any: ...

    def schema(self) -> Schema: ...


@dataclass(frozen=True)
class Scalar:
    """A single value, which is checked against `pattern` and then converted."""

    wanted: str  # what an error tells the user to write
    types: tuple[str, ...]  # what an editor's parser may make of it
    pattern: str | None = None  # in the syntax that Python and JSON Schema share
    convert: Callable[[str], Any] = str
    suggests_quotes: bool = False  # a list or a mapping here was probably meant as text

    def read(self, node: YamlNode, name: str) -> Any:
        if node.text is None or (self.pattern and not re.fullmatch(self.pattern, node.text, re.ASCII)):
            if self.suggests_quotes:
                fix = "put it in quotes, as YAML gives `: `, [ and { a meaning"
                raise ValidationError(node.line, f"{name} is {_describe(node)}, not {self.wanted}: {fix}")
            raise _wrong_value(node, name, self.wanted)
        with _errors_at(node.line):
            return self.convert(node.text)

    def schema(self) -> Schema:
        return {"type": list(self.types)} | ({"pattern": f"^({self.pattern})$"} if self.pattern else {})


@dataclass(frozen=True)
class ListOf:
    """A list, or one item alone."""

    item: ValueKind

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
    """A list of words, or one string for a shell."""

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
class MapOf:
    """A mapping whose keys are the user's own."""

    value: Scalar
    check: Callable[[str, str], object] = lambda key, value: None

    def read(self, node: YamlNode, name: str) -> Any:
        if node.entries is None:
            raise _wrong_value(node, name, "a mapping, with a `NAME: value` to each line")
        found = {}
        for key, (line, value) in node.entries.items():
            found[key] = self.value.read(value, f"{name}.{key}")
            with _errors_at(line):
                self.check(key, found[key])
        return found

    def schema(self) -> Schema:
        return {"type": "object", "additionalProperties": {"type": [*self.value.types, "null"]}}


class Key(NamedTuple):
    """One of a `KeyGroup`'s keys."""

    kind: ValueKind
    description: str
    synonyms: tuple[str, ...] = ()  # what other tools call it, so that an error can suggest this key


@dataclass(frozen=True)
class KeyGroup:
    """A mapping with fixed keys, which `build` takes in snake case. A key with no value is left out."""

    build: Callable[..., Any]
    keys: Mapping[str, Key]
    ignored_prefix: str | None = None

    def read(self, node: YamlNode, name: str) -> Any:
        if node.entries is None:
            raise _wrong_value(
                node, name or "a job file", f"a mapping, with keys such as `{next(iter(self.keys))}: …`"
            )
        fields = {}
        for key, (line, value) in node.entries.items():
            if self.ignored_prefix and key.startswith(self.ignored_prefix):
                continue
            if key not in self.keys:
                where = f" of {name}" if name else ""
                raise ValidationError(line, f"{key!r} is not a key{where}: {self._suggestion(key)}")
            if not value.is_null:
                field = re.sub("[A-Z]", lambda capital: "_" + capital[0].lower(), key)
                fields[field] = self.keys[key].kind.read(value, f"{name}.{key}" if name else key)
                with _errors_at(line):  # key by key, so that an error has the line that caused it
                    self.build(**fields)
        return self.build(**fields)

    def schema(self) -> Schema:
        properties = {
            name: {"description": key.description} | _or_null(key.kind.schema())
            for name, key in self.keys.items()
        }
        ignored: Schema = (
            {"patternProperties": {f"^{self.ignored_prefix}": {}}} if self.ignored_prefix else {}
        )
        return {"type": "object", "properties": properties, **ignored, "additionalProperties": False}

    def _suggestion(self, typed: str) -> str:
        fixes: dict[str, str] = {}
        for name, key in self.keys.items():
            if isinstance(key.kind, KeyGroup):
                for inner, inner_key in key.kind.keys.items():
                    fix = f"write `{inner}`, indented under `{name}:`"
                    fixes |= dict.fromkeys((inner.lower(), *inner_key.synonyms), fix)
        for name, key in self.keys.items():
            fixes |= dict.fromkeys((name.lower(), *key.synonyms), f"write `{name}`")
        bare = re.sub("[-_ ]", "", typed.lower())[:_MAX_COMPARED_CHARACTERS]
        close = get_close_matches(bare, fixes, n=1, cutoff=_MIN_SIMILARITY)
        return fixes[close[0]] if close else f"check its indentation, or use one of {', '.join(self.keys)}"


def _look_like_one(left: YamlNode, right: YamlNode) -> bool:
    """Whether a comma has split one word in two, as in [train, --gpus, 0,1] or [train, --sets=dev,test]."""
    is_split = re.fullmatch(r".*\d,\d.*|.*=.*,[^-=][^=]*", f"{left.text},{right.text}")
    return left.is_plain and right.is_plain and bool(is_split)


def _or_null(schema: Schema) -> Schema:
    if "anyOf" in schema:
        return {"anyOf": [*schema["anyOf"], {"type": "null"}]}
    return schema | {"type": [*([schema["type"]] if schema["type"] == "object" else schema["type"]), "null"]}


def _wrong_value(node: YamlNode, name: str, wanted: str) -> ValidationError:
    return ValidationError(node.line, f"{name} is {_describe(node)}: write {wanted}")


def _describe(node: YamlNode) -> str:
    if node.text is None:
        return "a mapping" if node.items is None else "a list"
    if len(node.text) > _MAX_QUOTED_CHARACTERS:
        return repr(node.text[:_MAX_QUOTED_CHARACTERS] + "…")
    return repr(node.text)


@contextmanager
def _errors_at(line: int) -> Iterator[None]:
    """Gives a line number to any `TachoError` raised within."""
    try:
        yield
    except TachoError as error:
        raise ValidationError(line, str(error)) from None
