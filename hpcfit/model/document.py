"""Reading YAML and JSON files as text, with the line of every key.

Only the parser of the YAML library is used, not its typing of values: every scalar stays the
text that was typed, and the models decide what it means. So `0123`, `10:00` and `no` survive.
"""

import codecs
import json
import os
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml

from hpcfit.core.errors import InputError

MAX_BYTES = 1024 * 1024
MAX_DEPTH = 16
_NULLS = ("", "~", "null", "Null", "NULL")
_Parser = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


class Document(NamedTuple):
    data: dict[str, Any]
    lines: dict[str, int]
    """The line of each dotted key."""


def plain_key(key: object) -> str:
    """`GPUs-per-node` and `gpus_per_node` are the same key."""
    return re.sub(r"[-\s]+", "_", str(key).strip().lstrip("-")).lower()


def read_document(path: str | os.PathLike[str]) -> Document:
    name = os.fspath(path)
    text = _decode(_read(name), name)
    try:
        return _parse(text, name)
    except yaml.YAMLError as error:
        try:  # A few things that JSON allows, such as escaped emoji, trip a YAML parser.
            text = json.dumps(json.loads(text, parse_float=str), ensure_ascii=False, indent=1)
            return _parse(text, name)
        except (json.JSONDecodeError, UnicodeError, RecursionError, yaml.YAMLError):
            raise _syntax_error(error, text, name) from None


def _read(name: str) -> bytes:
    try:
        with open(name, "rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(
            f"cannot read it: {error.strerror}", "check the path", where=name
        ) from None
    if len(content) > MAX_BYTES:
        raise InputError("the file is larger than 1 MB", "name a node or job file", where=name)
    return content


def _decode(content: bytes, name: str) -> str:
    if content.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        encoding = "utf-32"
    elif content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    elif b"\0" in content[:2]:
        encoding = "utf-16-be" if content[0] == 0 else "utf-16-le"
    else:
        encoding = "utf-8-sig"
    try:
        return re.sub(r"\r\n?", "\n", content.decode(encoding)).rstrip("\x1a")
    except UnicodeDecodeError as error:
        where = f"{name}:{len(content[: error.start + 1].splitlines())}"
        raise InputError(
            "this is not UTF-8 or UTF-16 text", "save it as UTF-8", where=where
        ) from None


def _syntax_error(error: yaml.YAMLError, text: str, name: str) -> InputError:
    lines = text.split("\n")
    mark = getattr(error, "problem_mark", None)
    if mark is None:
        before = text.encode()[: getattr(error, "position", 0)]
        where = f"{name}:{len(before.splitlines()) or 1}"
        return InputError("there is a control character here", "remove it", where=where)
    index = min(mark.line, len(lines) - 1)
    if re.match(r" *\t", lines[index]):
        return InputError(
            "a tab indents this line", "indent with spaces", where=f"{name}:{index + 1}"
        )
    for number, line in enumerate(lines[: index + 1], start=1):
        if re.match(r"```|\s*//|\s*[\w-]+:\xa0", line):
            cause = "a no-break space follows the key" if "\xa0" in line else "this is not YAML"
            fix = (
                "type a plain space" if "\xa0" in line else "remove the line; comments start with #"
            )
            return InputError(cause, fix, where=f"{name}:{number}")
    context = getattr(error, "context_mark", None)
    if context is not None and "block" not in getattr(error, "context", ""):
        index = context.line  # An open quote or bracket is only noticed further down.
    return InputError(
        f"this is not valid YAML ({getattr(error, 'problem', error)})",
        "write `key: value`, indent evenly, and quote values that hold `: `, braces or brackets",
        where=f"{name}:{index + 1}",
    )


def _parse(text: str, name: str) -> Document:
    events = yaml.parse(text, Loader=_Parser)
    builder = _Builder(events, name)
    documents = []
    for event in events:
        if isinstance(event, yaml.NodeEvent) and (value := builder.build(event, ())) is not None:
            documents.append((value, builder.where(event)))
    if not documents:
        raise InputError("the file is empty", "add `key: value` lines to it", where=f"{name}:1")
    if len(documents) > 1:
        raise InputError("a second document starts here", "remove the `---`", where=documents[1][1])
    data, where = documents[0]
    if not isinstance(data, dict):
        fix = "write one `key: value` a line, with a space after the colon"
        raise InputError("the file does not hold keys and values", fix, where=where)
    return Document(data, builder.lines)


class _Builder:
    """Turns parser events into lists and dicts, counting what aliases would expand to."""

    def __init__(self, events: Iterator[Any], name: str) -> None:
        self.events, self.name = events, name
        self.lines: dict[str, int] = {}
        self.anchors: dict[str, tuple[Any, int]] = {}
        self.size = 0

    def where(self, event: Any) -> str:
        return f"{self.name}:{event.start_mark.line + 1}"

    def build(self, event: Any, path: tuple[str, ...]) -> Any:
        if len(path) > MAX_DEPTH:
            raise InputError(
                "values are nested too deeply", "flatten them", where=self.where(event)
            )
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event)
        if event.tag and not event.tag.startswith("tag:yaml.org,2002:"):
            fix = "put the value in quotes"
            raise InputError("YAML reads a leading `!` as a tag", fix, where=self.where(event))
        before = self.size
        self.size += 1
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            self.size += len(event.value)
            value = None if not event.style and event.value in _NULLS else event.value
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [
                self.build(item, self._enter(path, str(index), item))
                for index, item in enumerate(self._children())
            ]
        else:
            value = self._mapping(path, event.flow_style)
        if event.anchor:
            self.anchors[event.anchor] = value, self.size - before
        return value

    def _alias(self, event: Any) -> Any:
        if event.anchor not in self.anchors:
            cause = f"YAML reads *{event.anchor} as an alias, and there is no such anchor"
            raise InputError(cause, "put the value in quotes", where=self.where(event))
        value, size = self.anchors[event.anchor]
        self.size += size
        if self.size > MAX_BYTES:
            cause = "aliases expand the file past 1 MB"
            raise InputError(cause, "write the values out", where=self.where(event))
        return value

    def _children(self) -> Iterator[Any]:
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            yield event

    def _enter(self, path: tuple[str, ...], key: str, event: Any) -> tuple[str, ...]:
        path = (*path, key)
        self.lines[".".join(path)] = event.start_mark.line + 1
        return path

    def _mapping(self, path: tuple[str, ...], in_braces: bool) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        inherited: dict[str, Any] = {}
        seen: dict[str, int] = {}
        for event in self._children():
            if not isinstance(event, yaml.ScalarEvent):
                cause = "YAML reads braces at the start of a value as a mapping"
                raise InputError(cause, "put the value in quotes", where=self.where(event))
            key = event.value
            if key[:1].isspace():
                cause = "a no-break space indents this line"
                raise InputError(cause, "indent with plain spaces", where=self.where(event))
            # Variables differ by case: http_proxy and HTTP_PROXY.
            identity = key if path[-1:] == ("env",) else plain_key(key)
            if identity in seen:
                cause = f"the key is already set on line {seen[identity]}"
                raise InputError(cause, "keep one of the two", key=key, where=self.where(event))
            inner = self._enter(path, identity, event)
            seen[identity] = self.lines[".".join(inner)]
            self.size += len(key)
            value = self.build(after := next(self.events), inner)
            if in_braces and value is None and not getattr(after, "value", True):
                # {A: x,y} would otherwise quietly be A: x, and a key y.
                fix = (
                    "put a value that has commas or braces in quotes, and write an empty one as ''"
                )
                raise InputError(
                    f"{key!r} is read as a key with no value", fix, where=self.where(event)
                )
            bases = value if isinstance(value, list) else [value]
            if key == "<<" and all(isinstance(base, dict) for base in bases):
                inherited = {name: item for base in bases[::-1] for name, item in base.items()}
            else:
                mapping[key] = value
        return {**inherited, **mapping}
