"""From YAML text to a tree in which every value is still as it was typed, and knows its line."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError
from ruamel.yaml.scanner import Scanner

MOST_DEPTH = 16
MOST_VALUES = 10_000
MOST_CHARACTERS = 1024 * 1024

_CURLY_QUOTES = "\u2018\u2019\u201a\u201c\u201d\u201e"


class Mistake(Exception):
    def __init__(self, line: int, text: str) -> None:
        super().__init__(text)
        self.line = line


@dataclass
class Node:
    line: int
    text: str | None = None  # of a scalar
    items: list[Node] | None = None
    entries: dict[str, tuple[int, Node]] | None = None  # each with its key's line
    is_plain: bool = False
    span: tuple[int, int] = (0, 0)
    # With aliases written out:
    depth: int = 0
    values: int = 1
    characters: int = 0

    @property
    def is_null(self) -> bool:
        return self.is_plain and self.text in ("", "~", "null", "Null", "NULL")


def parse(text: str) -> Node | None:
    """None where there is nothing but comments."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Scanner = _TabScanner
    try:
        return _Composer(yaml.parse(text)).document()
    except ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise Mistake(line, f"there is a control character, U+{error.character:04X}: take it out") from None
    except MarkedYAMLError as error:
        raise _explained(error, text) from None
    except (AssertionError, ValueError, OverflowError) as error:  # an unknown %YAML, or a \U past Unicode
        raise Mistake(1, f"this is not YAML 1.2 ({error}): check its directives and escapes") from None


class _TabScanner(Scanner):
    """YAML allows a tab anywhere but in indentation. The library allows none outside quotes and brackets."""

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


@dataclass
class _Composer:
    """Stops at a limit without parsing the rest, which the library's own cannot."""

    stream: Iterator[Any]
    anchors: dict[str, Node] = field(default_factory=dict)

    def document(self) -> Node | None:
        found = None
        for event in self.stream:
            if isinstance(event, events.DocumentStartEvent):
                node = self._node(next(self.stream), 0)
                if found and not node.is_null:
                    raise Mistake(node.line, "a second document starts here: keep one job to a file")
                found = found or (None if node.is_null else node)
        return found

    def _node(self, event: Any, level: int) -> Node:
        line = event.start_mark.line + 1
        if isinstance(event, events.AliasEvent):
            if event.anchor not in self.anchors:
                raise Mistake(line, f"*{event.anchor} names no anchor above it: if it is text, quote it")
            return replace(self.anchors[event.anchor], line=line, span=(0, 0))
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            raise Mistake(line, f"YAML takes {event.tag} for a tag, and none is needed: quote the value")
        if isinstance(event, events.ScalarEvent):
            node = _scalar(event, line)
        else:
            node = self._collection(event, line, level)
        if event.anchor:
            self.anchors[event.anchor] = node
        return node

    def _collection(self, start: Any, line: int, level: int) -> Node:
        node, children = Node(line, depth=1), []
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
            node.entries = _entries(children[::2], children[1::2])
        return node


def _check_limits(node: Node, level: int, line: int) -> None:
    if level + node.depth > MOST_DEPTH:
        raise Mistake(line, f"values or aliases nest more than {MOST_DEPTH} deep: write them out flat")
    if node.values > MOST_VALUES or node.characters > MOST_CHARACTERS:
        raise Mistake(
            line,
            f"with aliases written out, the file holds more than {MOST_VALUES:,} values or 1 MiB: "
            "keep data in a file of its own, which the job reads",
        )


def _scalar(event: Any, line: int) -> Node:
    # JSON writers escape an emoji as two halves.
    text = event.value.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
    is_plain = not event.style and not event.tag
    if is_plain and text.startswith(tuple(_CURLY_QUOTES)):
        raise Mistake(line, f"{text[0]} is a word processor's quote, which YAML keeps as text: write \" or '")
    if is_plain and re.match(r"[\u2013\u2014]\w", text):
        raise Mistake(line, f"{text[0]} is a word processor's dash, which is no flag's: write - or --")
    span = (event.start_mark.index, event.end_mark.index)
    return Node(line, text, is_plain=is_plain, span=span, characters=len(text))


def _entries(keys: list[Node], values: list[Node]) -> dict[str, tuple[int, Node]]:
    own: dict[str, tuple[int, Node]] = {}
    for key, value in zip(keys, values):
        if key.text is None:
            raise Mistake(key.line, "a key must be text: if this is a template's {{ }}, fill it in first")
        if key.text in own:
            raise Mistake(key.line, f"{key.text!r} is already set on line {own[key.text][0]}: keep one")
        if key.is_plain and value.is_null and (joined := re.fullmatch(r"([^:]+):(.+)", key.text)):
            raise Mistake(key.line, f"a colon needs a space after it: write `{joined[1]}: {joined[2]}`")
        if key.is_plain and key.text != key.text.strip():
            raise Mistake(key.line, f"{key.text!r} has a no-break space at its edge: use ordinary spaces")
        if value.is_plain and not value.text:
            value.line = key.line  # the parser places it at whatever follows
        own[key.text] = key.line, value
    if "<<" in own:
        line, merged = own.pop("<<")
        for source in merged.items or [merged]:
            if source.entries is None:
                raise Mistake(line, "<< merges mappings: give it the alias of one, or a list of them")
            own = source.entries | own
    return own


def _explained(error: MarkedYAMLError, text: str) -> Mistake:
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
    return Mistake(line, f"this is not YAML ({problem}): {fix}")
