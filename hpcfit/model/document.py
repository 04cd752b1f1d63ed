"""Reading YAML and JSON files as text, with the line of every key.

The YAML library composes the file, but does not type its values: every scalar stays the
text that was typed, and the models decide what it means. So `0123`, `10:00` and `no` survive.
"""

import json
import os
import re
from contextlib import suppress
from typing import Any, NamedTuple

import yaml

from hpcfit.core.errors import InputError
from hpcfit.core.files import decode_text

MAX_BYTES = 1024 * 1024
MAX_DEPTH = 16
_NULLS = ("", "~", "null", "Null", "NULL")
_BaseLoader: Any = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_COMMAND_KEYS = ("command", "python")
# This matches the start of a file for as long as it is written in JSON, which may be all of it.
_JSON = re.compile(
    r"""\A [ \t\n]* \{ (?:
        "[^"\\\0-\x1f]* (?: \\["\\/bfnrtu] [^"\\\0-\x1f]* )*"
        | [-+.\w]+ (?= [ \t\n]* [,\]}] )
        | [ \t\n{}\[\],:]+
    )*""",
    re.VERBOSE,
)
# In JSON's strings, these are an escaped backslash, an escaped emoji, and the characters that YAML
# refuses or takes for a line's end. The pattern is slow to compile, and a YAML file never needs it.
_JSON_CHARACTERS = (
    r"\\\\|(?i:\\ud[89ab][\da-f]{2}\\ud[c-f][\da-f]{2})|[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]"
)


class Document(NamedTuple):
    data: dict[str, Any]
    lines: dict[str, int]
    """The line of each dotted key."""


def plain_key(key: object) -> str:
    """Normalise a key, so that `GPUs-per-node` and `gpus_per_node` are the same."""
    text = str(key)
    if text.isidentifier():  # This fast path matters because a list of runs has many keys.
        return text.lower()
    return re.sub(r"[-\s]+", "_", text.strip().lstrip("-")).lower()


def read_document(path: str | os.PathLike[str]) -> Document:
    name = os.fspath(path)
    return parse_document(_decode(_read(name), name), name)


def parse_document(text: str, name: str) -> Document:
    text = _JSON.sub(_in_yaml_spelling, text, count=1)
    try:
        return _parse(text, name)
    except yaml.YAMLError as error:
        raise _syntax_error(error, text, name) from None


def _in_yaml_spelling(part: re.Match[str]) -> str:
    """Respell the little of JSON that is not YAML 1.1, and keep every key on its line.

    One parser then reads both, so a JSON file gets the same checks and messages.
    """
    text = re.sub(r"(\n[ \n]*):", r":\1", part[0].replace("\t", " "))
    return re.sub(_JSON_CHARACTERS, lambda found: _escaped(json.loads(f'"{found[0]}"')), text)


def _escaped(character: str) -> str:
    return f"\\U{ord(character):08x}"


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
    try:
        return re.sub(r"\r\n?", "\n", decode_text(content, "strict")).rstrip("\x1a")
    except UnicodeDecodeError as error:
        where = f"{name}:{len(content[: error.start + 1].splitlines())}"
        raise InputError(
            "this is not UTF-8 or UTF-16 text", "save it as UTF-8", where=where
        ) from None


def _syntax_error(error: yaml.YAMLError, text: str, name: str) -> InputError:
    lines = text.split("\n")
    mark = getattr(error, "problem_mark", None)
    if mark and "alias" in f"{getattr(error, 'context', '')} {getattr(error, 'problem', '')}":
        cause = "YAML reads a leading `*` as an alias, and there is no such anchor"
        return InputError(cause, "put the value in quotes", where=f"{name}:{mark.line + 1}")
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
        # The parser notices an unclosed quote or bracket late, so point to where it opens.
        index = context.line
    return InputError(
        f"this is not valid YAML ({getattr(error, 'problem', error)})",
        "write `key: value`, indent evenly, and quote values that hold `: `, braces or brackets",
        where=f"{name}:{index + 1}",
    )


class _Composer(_BaseLoader):  # type: ignore[misc]
    """A loader that rejects deep nesting, which would overflow the stack of PyYAML's C code."""

    depth = 0

    def descend_resolver(self, parent: Any, index: Any) -> None:
        self.depth += 1
        if self.depth > MAX_DEPTH + 1:
            raise _TooDeepError(parent)

    def resolve(self, kind: Any, value: Any, implicit: Any) -> str:
        return "tag:"  # Values stay text, so skip type resolution.

    def ascend_resolver(self) -> None:
        self.depth -= 1


class _TooDeepError(Exception):
    """Values are nested too deeply. The argument is the offending YAML node."""


def _parse(text: str, name: str) -> Document:
    values = _Values(text, name)
    try:
        roots = [root for root in yaml.compose_all(text, _Composer) if not _is_null(root)]
        if not roots:
            raise InputError("the file is empty", "add `key: value` lines", where=f"{name}:1")
        if len(roots) > 1:
            raise values.fault(roots[1], "a second document starts here", "remove the `---`")
        if not isinstance(roots[0], yaml.MappingNode):
            fix = "write one `key: value` a line, with a space after the colon"
            raise values.fault(roots[0], "the file does not hold keys and values", fix)
        return Document(values.of(roots[0], ()), values.lines)
    except _TooDeepError as error:
        raise values.fault(error.args[0], "values are nested too deeply", "flatten them") from None


def _is_null(node: Any) -> bool:
    return isinstance(node, yaml.ScalarNode) and not node.style and node.value in _NULLS


class _Values:
    """Converts YAML nodes to lists, dicts and text, and limits the size that aliases expand to."""

    def __init__(self, text: str, name: str) -> None:
        self.rows, self.name = re.split("[\n\x85\u2028\u2029]", f"{text}\n"), name
        self.lines: dict[str, int] = {}
        self.size = 0

    def fault(self, node: Any, cause: str, fix: str = "put the value in quotes") -> InputError:
        return InputError(cause, fix, where=f"{self.name}:{node.start_mark.line + 1}")

    def of(self, node: Any, path: tuple[str, ...]) -> Any:
        scalar, start = isinstance(node, yaml.ScalarNode), node.start_mark
        self.size += 1 + (len(node.value) if scalar else 0)
        if self.size > MAX_BYTES:
            raise self.fault(node, "aliases expand the file past 1 MB", "write the values out")
        if len(path) > MAX_DEPTH:
            raise _TooDeepError(node)
        if self.rows[start.line].startswith("! ", start.column) or node.tag[:4] != "tag:":
            raise self.fault(node, "YAML reads a leading `!` as a tag")
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, path)
        if not scalar:
            return [self._at(item, item, (*path, str(at))) for at, item in enumerate(node.value)]
        if path[-1] in _COMMAND_KEYS and path[:-1] in ((), ("job",)) and node.style != "|":
            return None if _is_null(node) else self._unfolded(node)
        return None if _is_null(node) else node.value

    def _at(self, head: Any, node: Any, path: tuple[str, ...]) -> Any:
        self.lines[".".join(path)] = head.start_mark.line + 1
        return self.of(node, path)

    def _unfolded(self, node: Any) -> str:
        """Return a command's text, keeping its line breaks if it has comments or continuations.

        YAML folds a value's lines into one, but a comment or a backslash needs its line's end.
        """
        start, end = node.start_mark, node.end_mark
        rows = self.rows[start.line : end.line + 1]
        rows[-1] = rows[-1][: end.column]
        rows[0] = rows[0][start.column :]
        if len(rows) > 1 and any("#" in row or row.rstrip().endswith("\\") for row in rows):
            # YAML folds a blank line into a line break, so put one between the rows.
            with suppress(yaml.YAMLError):
                spaced = yaml.load("key: " + "\n\n".join(rows), yaml.BaseLoader)["key"]
                return re.sub(r"\n+", "\n ", spaced)
        return str(node.value)

    def _mapping(self, node: Any, path: tuple[str, ...]) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        inherited: dict[str, Any] = {}
        seen: dict[str, int] = {}
        for head, item in node.value:
            if not isinstance(head, yaml.ScalarNode):
                raise self.fault(head, "YAML reads braces at the start of a value as a mapping")
            key = head.value
            if key[:1].isspace():
                raise self.fault(head, "a no-break space indents this line", "use plain spaces")
            # Names in these mappings are case-sensitive: http_proxy is not HTTP_PROXY.
            identity = key if path[-1:] in (("env",), ("programs",), ("pools",)) else plain_key(key)
            if identity in seen:
                cause = f"{key}: the key is already set on line {seen[identity]}"
                raise self.fault(head, cause, "keep one of the two")
            seen[identity] = head.start_mark.line + 1
            self.size += len(key)
            value = self._at(head, item, (*path, identity))
            if node.flow_style and value is None and not item.value:
                # Otherwise {A: x,y} would silently be read as `A: x` plus a key `y`.
                fix = "put a value with commas or braces in quotes, and write an empty one as ''"
                raise self.fault(head, f"{key!r} is read as a key with no value", fix)
            bases = value if isinstance(value, list) else [value]
            if key == "<<" and all(isinstance(base, dict) for base in bases):
                inherited = {name: each for base in bases[::-1] for name, each in base.items()}
            else:
                mapping[key] = value
        return {**inherited, **mapping}
