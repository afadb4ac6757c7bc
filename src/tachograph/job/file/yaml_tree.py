"""Parses YAML into a tree in which every value is still as it was typed, and knows its line."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError
from ruamel.yaml.scanner import Scanner

from tachograph.common.units import MIB, format_size

# A few lines of aliases can stand for gigabytes, so these limits apply with aliases written out.
_MAX_DEPTH = 16
_MAX_VALUES = 10_000
_MAX_CHARACTERS = MIB

_CURLY_QUOTES = "\u2018\u2019\u201a\u201c\u201d\u201e"
_COLON = re.compile(r"\s*:")


class ValidationError(Exception):
    """A mistake in a job file, with the number of its line."""

    def __init__(self, line: int, text: str) -> None:
        super().__init__(text)
        self.line = line


@dataclass
class YamlNode:
    """A scalar, a list or a mapping: exactly one of `text`, `items` and `entries` is set."""

    line: int
    text: str | None = None  # of a scalar
    items: list[YamlNode] | None = None
    entries: dict[str, tuple[int, YamlNode]] | None = None  # each with its key's line
    is_plain: bool = False  # a scalar with no quotes and no tag
    span: tuple[int, int] = (0, 0)  # offsets in the text
    # With aliases written out:
    depth: int = 0
    values: int = 1
    characters: int = 0

    @property
    def is_null(self) -> bool:
        return self.is_plain and self.text in ("", "~", "null", "Null", "NULL")


def parse(text: str) -> YamlNode | None:
    """The tree of the text's one document, or None if there is nothing but comments."""
    return _Composer(text, _parser_events(text)).document()


@dataclass
class _Composer:
    """Builds the tree from the parser's events. Unlike the library's, it stops once a limit is passed."""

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
    if level + node.depth > _MAX_DEPTH:
        raise ValidationError(
            line, f"values or aliases nest more than {_MAX_DEPTH} deep: write them out flat"
        )
    if node.values > _MAX_VALUES or node.characters > _MAX_CHARACTERS:
        raise ValidationError(
            line,
            f"with aliases written out, the file holds more than {_MAX_VALUES:,} values "
            f"or {format_size(_MAX_CHARACTERS)}: "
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
    """A mapping's entries, with those of `<<` merged in."""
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


def _parser_events(text: str) -> Iterator[Any]:
    """The YAML parser's events. Its errors are raised as `ValidationError`."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Scanner = _TabScanner
    try:
        yield from yaml.parse(text)
    except ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise ValidationError(
            line, f"there is a control character, U+{error.character:04X}: take it out"
        ) from None
    except MarkedYAMLError as error:
        raise _syntax_error(error, text) from None
    except (AssertionError, ValueError, OverflowError) as error:  # an unknown %YAML, or a \U past Unicode
        raise ValidationError(
            1, f"this is not YAML 1.2 ({error}): check its directives and escapes"
        ) from None


class _TabScanner(Scanner):
    """A scanner that allows a tab anywhere but in indentation, as YAML does.

    The library's allows none outside quotes and brackets.
    """

    def scan_to_next_token(self) -> None:
        super().scan_to_next_token()
        while self.reader.peek() == "\t":
            text, at = self.reader.buffer, self.reader.pointer
            blank = re.compile(r"[ \t]+([#\n\0]?)").match(text, at)
            assert blank
            if not blank[1] and not text[at - self.reader.column : at].strip(" "):
                return
            self.reader.forward(blank.start(1) - at)
            super().scan_to_next_token()


def _syntax_error(error: MarkedYAMLError, text: str) -> ValidationError:
    """The parser's error with its likely fix. The library tells its errors apart only by their text."""
    mark, problem, context = error.problem_mark, error.problem or "", error.context or ""
    typed = text[text.rfind("\n", 0, mark.index) + 1 :].partition("\n")[0]
    line = mark.line + 1
    if "escape" in problem:
        fix = "a backslash is special between double quotes, so use single ones"
    elif typed.startswith("```"):
        problem, fix = "this is Markdown's fence", "take out the lines with ```"
    elif odd := re.search(r"^.*?(?:^ *|:)\xa0", text[: mark.index + 1], re.MULTILINE):
        line = text.count("\n", 0, odd.start()) + 1
        problem, fix = "there is a no-break space", "use ordinary spaces"
    elif "\t" in typed:
        problem, fix = "there is a tab", "use spaces"
    elif "quoted scalar" in context:
        line, fix = error.context_mark.line + 1, "close the quote that opens here"
    elif "flow" in context:
        line = line if "node" in context else error.context_mark.line + 1
        fix = "close the bracket, put commas between items, and quote any that holds one of [ ] { } , : #"
    elif "simple key" in context:
        line, fix = error.context_mark.line + 1, "write `key: value`, with a space after the colon"
    elif "mapping values" in problem:
        fix = "quote a value that holds `: `, or check the indentation, and the colon on the line above"
    elif "block" in context:
        fix = "indent the line like its neighbours, and put quotes around a whole value or none of it"
    else:
        fix = "put the value in quotes"
    return ValidationError(line, f"this is not YAML ({problem}): {fix}")
