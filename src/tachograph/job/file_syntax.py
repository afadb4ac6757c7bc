"""From text to the YAML parser's events, with its complaints in the user's terms."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError
from ruamel.yaml.scanner import Scanner


class ValidationError(Exception):
    def __init__(self, line: int, text: str) -> None:
        super().__init__(text)
        self.line = line


def events_in(text: str) -> Iterator[Any]:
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
        raise _explained(error, text) from None
    except (AssertionError, ValueError, OverflowError) as error:  # an unknown %YAML, or a \U past Unicode
        raise ValidationError(
            1, f"this is not YAML 1.2 ({error}): check its directives and escapes"
        ) from None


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


def _explained(error: MarkedYAMLError, text: str) -> ValidationError:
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
