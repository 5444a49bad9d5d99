"""Reading the YAML and JSON files that people write, to the same values as kubectl.

Values are built straight from the parser's events. That is where the limits can be checked before
memory or the stack runs out, and it keeps Python-only types (dates, sets) out of the result. The files
hold secrets, so no error quotes them.
"""

import codecs
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

import yaml

from shoal.decoding import decode_text
from shoal.errors import InputError

MAX_BYTES = 32 << 20
MAX_DEPTH = 200
MAX_ALIASED_VALUES = 200_000

_TAG = "tag:yaml.org,2002:"
_WORDS: dict[str, object] = {
    **dict.fromkeys(["", "~", "null", "Null", "NULL"]),
    **dict.fromkeys(["y", "Y", "yes", "Yes", "YES", "on", "On", "ON", "true", "True", "TRUE"], True),
    **dict.fromkeys(["n", "N", "no", "No", "NO", "off", "Off", "OFF", "false", "False", "FALSE"], False),
}
_OCTAL = re.compile(r"[-+]?0[0-7]{1,22}")
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,19}|0[xX][0-9a-fA-F]{1,16}|0[oO][0-7]{1,22}|0[bB][01]{1,64})")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_SPACE = re.compile(r"\s*")
_TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep"


class DocumentError(InputError):
    """A file cannot be read as YAML or JSON."""


def read_documents(path: str | os.PathLike[str]) -> list[object]:
    """Every document in a file that is not empty, as JSON values."""
    try:
        with Path(path).open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise DocumentError(f"cannot read {path}: {error.strerror}") from None
    return parse_documents(data, str(path))


def parse_documents(data: bytes, name: str) -> list[object]:
    """Like `read_documents`, for bytes that errors call `name`."""
    if len(data) > MAX_BYTES:
        raise DocumentError(f"{name}: larger than the limit of {MAX_BYTES >> 20} MiB")
    text = decode_text(data, name, DocumentError)
    json_error = None
    if text.lstrip().startswith(("{", "[")):
        try:
            return _parse_json(text, name)
        except json.JSONDecodeError as error:
            json_error = f"{name}, line {error.lineno}: not valid JSON at column {error.colno}"
        except ValueError:
            pass  # NaN, or an endless number: YAML has its own reading of those.
    try:
        return _Builder(text, name).documents()
    except yaml.YAMLError as error:
        raise DocumentError(json_error or _describe(error, text, name)) from None


def dump_documents(documents: list[object], *, blocks: bool = False) -> str:
    """YAML that `parse_documents` and kubectl read back as the same values.

    With `blocks`, text of several lines is written line by line, which suits a diff.
    """

    class Dumper(yaml.SafeDumper):
        def represent_text(self, text: str) -> yaml.ScalarNode:
            style = "|" if blocks and "\n" in text else None if _plain(text) is text else '"'
            return self.represent_scalar(_TAG + "str", text, style)

    Dumper.add_representer(str, Dumper.represent_text)
    return yaml.dump_all(documents, Dumper=Dumper, sort_keys=False, allow_unicode=True)


def _parse_json(text: str, name: str) -> list[object]:
    # int() raises on the constants, which are not JSON.
    decoder = json.JSONDecoder(parse_constant=int)
    documents: list[object] = []
    position = 0
    while (space := _SPACE.match(text, position)) and space.end() < len(text):
        try:
            document, position = decoder.raw_decode(text, space.end())
        except RecursionError:
            raise DocumentError(f"{name}: {_TOO_DEEP}") from None
        if _deeper_than(document, MAX_DEPTH):
            raise DocumentError(f"{name}: {_TOO_DEEP}")
        if document is not None:
            documents.append(document)
    return documents


def _deeper_than(value: object, levels: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    children = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(_deeper_than(child, levels - 1) for child in children)


def _describe(error: yaml.YAMLError, text: str, name: str) -> str:
    if not isinstance(error, yaml.MarkedYAMLError) or error.problem_mark is None:
        control = re.search(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ufffe\uffff]", text)
        line = text.count("\n", 0, control.start() if control else 0) + 1
        return f"{name}, line {line}: holds a control character. Save it as UTF-8 text"
    mark = error.problem_mark
    lines = text.split("\n")
    # A colon that is followed by a no-break space is noticed only on the next line.
    for number in (mark.line, mark.line - 1):
        if 0 <= number < len(lines) and re.match(r" *\xa0|[^#:]*:\xa0", lines[number]):
            return f"{name}, line {number + 1}: not valid YAML: a no-break space. Type a plain one"
    if mark.line < len(lines) and re.match(r" *\t", lines[mark.line]):
        cause = "YAML does not allow tabs here. Indent with spaces"
    elif text.lstrip().startswith(("```", "//", "/*")):
        return f"{name}: starts with a Markdown fence or a comment that YAML and JSON lack. Remove it"
    elif yaml.__with_libyaml__:
        cause = str(error.problem)  # Fixed phrases. The pure Python parser quotes its input.
    else:
        cause = "check the indentation and quotes"
    return f"{name}, line {mark.line + 1}: not valid YAML: {cause}"


def _plain(text: str) -> object:
    """An unquoted scalar as kubectl reads it: 1e3 is a number, and dates and 1:30 are text."""
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in "+-.0123456789":
        return text
    digits = text.replace("_", "")
    if _OCTAL.fullmatch(digits):
        return int(digits, 8)
    if _INTEGER.fullmatch(digits):
        return int(digits, 0)
    if _FLOAT.fullmatch(digits) and abs(number := float(digits)) != float("inf"):
        return int(number) if number.is_integer() and abs(number) < 2**63 else number
    return text


class _Builder:
    def __init__(self, text: str, name: str) -> None:
        loader = yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader
        self._events: Iterator[yaml.Event] = yaml.parse(text, Loader=loader)
        self._name = name
        self._anchors: dict[str | None, object] = {}
        self._aliased = 0

    def documents(self) -> list[object]:
        documents = []
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                self._anchors.clear()
                documents.append(self._value(next(self._events), 0))
        return [document for document in documents if document is not None]

    def _value(self, event: yaml.Event, depth: int) -> object:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._error(event, "an alias names no earlier anchor. Quote text that starts with *")
            return self._copy(self._anchors[event.anchor], event, depth)
        assert isinstance(event, yaml.NodeEvent)
        value: object
        if isinstance(event, yaml.ScalarEvent):
            value = self._scalar(event)
        elif depth == MAX_DEPTH:
            raise self._error(event, _TOO_DEEP)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._value(item, depth + 1) for item in self._until_end()]
        else:
            value = self._mapping(depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = value
        return value

    def _until_end(self) -> Iterator[yaml.Event]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _scalar(self, event: yaml.ScalarEvent) -> object:
        if event.tag == _TAG + "binary":
            try:
                return codecs.decode(event.value.encode(), "base64").decode()
            except ValueError:
                raise self._error(event, "a !!binary value is not base64 of UTF-8 text") from None
        typed = event.tag in (_TAG + "int", _TAG + "float", _TAG + "bool", _TAG + "null")
        return _plain(event.value) if typed or not (event.tag or event.style) else event.value

    def _mapping(self, depth: int) -> dict[str, object]:
        mapping: dict[str, object] = {}
        for event in self._until_end():
            key = self._value(event, depth)
            value = self._value(next(self._events), depth)
            if key == "<<" and isinstance(event, yaml.ScalarEvent) and not event.style:
                for merged in reversed(value) if isinstance(value, list) else [value]:
                    if not isinstance(merged, dict):
                        raise self._error(event, "<< needs a mapping, or a list of them")
                    mapping.update(merged)
            elif key is None or isinstance(key, dict | list):
                raise self._error(event, "a key is not text. Is this a template that was not rendered?")
            else:
                mapping[key if isinstance(key, str) else json.dumps(key)] = value
        return mapping

    def _copy(self, value: object, alias: yaml.Event, depth: int) -> object:
        """Aliases become copies, so that changing one part of a document never changes another."""
        # Long text is shared here, but not once it is encoded for the server.
        self._aliased += 1 + (len(value) >> 8 if isinstance(value, str) else 0)
        if self._aliased > MAX_ALIASED_VALUES:
            raise self._error(alias, f"aliases expand to more than {MAX_ALIASED_VALUES:,} values")
        if not isinstance(value, dict | list):
            return value
        if depth == MAX_DEPTH:
            raise self._error(alias, _TOO_DEEP)
        if isinstance(value, list):
            return [self._copy(item, alias, depth + 1) for item in value]
        return {key: self._copy(item, alias, depth + 1) for key, item in value.items()}

    def _error(self, event: yaml.Event, cause: str) -> DocumentError:
        line = event.start_mark.line + 1 if event.start_mark else 1
        return DocumentError(f"{self._name}, line {line}: {cause}")
