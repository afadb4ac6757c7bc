"""From YAML text to a tree in which every value is still as it was typed, and knows its line."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from ruamel.yaml import events

from tachograph.job.file_syntax import ValidationError, events_in

_MOST_DEPTH = 16
_MOST_VALUES = 10_000
_MOST_CHARACTERS = 1024 * 1024

_CURLY_QUOTES = "\u2018\u2019\u201a\u201c\u201d\u201e"
_COLON = re.compile(r"\s*:")


@dataclass
class YamlNode:
    line: int
    text: str | None = None  # of a scalar
    items: list[YamlNode] | None = None
    entries: dict[str, tuple[int, YamlNode]] | None = None  # each with its key's line
    is_plain: bool = False
    span: tuple[int, int] = (0, 0)
    # With aliases written out:
    depth: int = 0
    values: int = 1
    characters: int = 0

    @property
    def is_null(self) -> bool:
        return self.is_plain and self.text in ("", "~", "null", "Null", "NULL")


def parse(text: str) -> YamlNode | None:
    """None where there is nothing but comments."""
    return _Composer(text, events_in(text)).document()


@dataclass
class _Composer:
    """Stops at a limit without parsing the rest, which the library's own cannot."""

    source: str
    stream: Iterator[Any]
    anchors: dict[str, YamlNode] = field(default_factory=dict)

    def document(self) -> YamlNode | None:
        found = None
        for event in self.stream:
            if isinstance(event, events.DocumentStartEvent):
                node = self._node(next(self.stream), 0)
                if found and not node.is_null:
                    raise ValidationError(node.line, "a second document starts here: keep one job to a file")
                found = found or (None if node.is_null else node)
        return found

    def _node(self, event: Any, level: int) -> YamlNode:
        line, span = event.start_mark.line + 1, (event.start_mark.index, event.end_mark.index)
        if isinstance(event, events.AliasEvent):
            if event.anchor not in self.anchors:
                raise ValidationError(
                    line, f"*{event.anchor} names no anchor above it: if it is text, quote it"
                )
            return replace(self.anchors[event.anchor], line=line, span=span)
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            raise ValidationError(
                line, f"YAML takes {event.tag} for a tag, and none is needed: quote the value"
            )
        if isinstance(event, events.ScalarEvent):
            node = _scalar(event, line, span, self.source)
        else:
            node = self._collection(event, line, level)
        if event.anchor:
            self.anchors[event.anchor] = node
        return node

    def _collection(self, start: Any, line: int, level: int) -> YamlNode:
        if self.source.startswith("{{", start.start_mark.index):
            raise ValidationError(
                line, "{{ }} looks like a template's: fill it in first, or put it in quotes"
            )
        node, children = YamlNode(line, depth=1), []
        _check_limits(node, level, line)
        while not isinstance(event := next(self.stream), events.CollectionEndEvent):
            child = self._node(event, level + 1)
            children.append(child)
            node.depth = max(node.depth, child.depth + 1)
            node.values += child.values
            node.characters += child.characters
            _check_limits(node, level, child.line)
        if isinstance(start, events.SequenceStartEvent):
            node.items = children
        else:
            node.entries = _entries(children[::2], children[1::2], self.source)
        return node


def _check_limits(node: YamlNode, level: int, line: int) -> None:
    if level + node.depth > _MOST_DEPTH:
        raise ValidationError(
            line, f"values or aliases nest more than {_MOST_DEPTH} deep: write them out flat"
        )
    if node.values > _MOST_VALUES or node.characters > _MOST_CHARACTERS:
        raise ValidationError(
            line,
            f"with aliases written out, the file holds more than {_MOST_VALUES:,} values or 1 MiB: "
            "keep data in a file of its own, which the job reads",
        )


def _scalar(event: Any, line: int, span: tuple[int, int], source: str) -> YamlNode:
    # JSON writers escape an emoji as two halves.
    text = event.value.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
    is_plain = not event.style and not event.tag
    if is_plain and text.startswith(tuple(_CURLY_QUOTES)):
        raise ValidationError(
            line, f"{text[0]} is a word processor's quote, which YAML keeps as text: write \" or '"
        )
    if is_plain and re.match(r"[\u2013\u2014]\w", text):
        raise ValidationError(
            line, f"{text[0]} is a word processor's dash, which is no flag's: write - or --"
        )
    if is_plain and event.anchor and not text:
        raise ValidationError(
            line, f"YAML takes &{event.anchor} for an anchor, with no value: if it is text, quote it"
        )
    if event.style not in ("|", '"') and "\\ " in text and "\\\n" in source[slice(*span)]:
        raise ValidationError(
            line, "YAML joins these lines, and keeps each \\ before a space: start with `|`, or take them out"
        )
    return YamlNode(line, text, is_plain=is_plain, span=span, characters=len(text))


def _entries(keys: list[YamlNode], values: list[YamlNode], source: str) -> dict[str, tuple[int, YamlNode]]:
    own: dict[str, tuple[int, YamlNode]] = {}
    for key, value in zip(keys, values):
        if key.text is None:
            raise ValidationError(key.line, "a key must be text: put it in quotes")
        if key.text in own:
            raise ValidationError(
                key.line, f"{key.text!r} is already set on line {own[key.text][0]}: keep one"
            )
        if key.is_plain and value.is_null and (joined := re.fullmatch(r"([^:]+):(.+)", key.text)):
            raise ValidationError(
                key.line, f"a colon needs a space after it: write `{joined[1]}: {joined[2]}`"
            )
        if value.is_null and not _COLON.match(source, key.span[1]):  # as in {DEVICES: 0,1}
            raise ValidationError(
                key.line, f"{key.text!r} stands alone: write `NAME: value`, and quote any comma"
            )
        if key.is_plain and key.text != key.text.strip():
            raise ValidationError(
                key.line, f"{key.text!r} has a no-break space at its edge: use ordinary spaces"
            )
        if value.is_plain and not value.text:
            value.line = key.line  # the parser places it at whatever follows
        own[key.text] = key.line, value
    if "<<" in own:
        line, merged = own.pop("<<")
        for base in merged.items or [merged]:
            if base.entries is None:
                raise ValidationError(line, "<< merges mappings: give it the alias of one, or a list of them")
            own = base.entries | own
    return own
