"""Setting keys in the text of a YAML or JSON file, and leaving every other byte as it is."""

import json
from collections.abc import Mapping
from typing import Any

import yaml

from hpcfit.model.document import plain_key
from hpcfit.model.yaml_text import as_yaml, inline


def with_keys(text: str, keys: Mapping[str, Any], path: tuple[str, ...] = ()) -> str:
    """Return `text` with `keys` set. Existing sections are merged, and other values replaced."""
    for key, value in keys.items():
        root: Any = yaml.compose(text, yaml.BaseLoader)
        section = root
        for name in path:
            section = _entry(section, name)[1]
        write = json.dumps if root.flow_style else inline
        name_node, old = _entry(section, key)
        if old is None:
            text = _added(text, section, key, value, write)
        elif isinstance(value, Mapping) and isinstance(old, yaml.MappingNode):
            text = with_keys(text, value, (*path, key))
        else:
            # Replace from the colon on, since a list's dashes may start in the key's own column.
            start = text.index(":", name_node.end_mark.index) + 1
            same_line = old.start_mark.line == name_node.end_mark.line
            gap = text[start : old.start_mark.index] if same_line else ""
            text = text[:start] + (gap or " ") + write(value) + text[max(start, _end(text, old)) :]
    return text


def _entry(section: Any, key: str) -> tuple[Any, Any]:
    found = (pair for pair in section.value if plain_key(pair[0].value) == key)
    return next(found, (None, None))


def _end(text: str, node: Any) -> int:
    """Return the offset where a value ends, without the comments that follow a block.

    The parser's own end mark includes those comments.
    """
    if isinstance(node, yaml.ScalarNode) or node.flow_style:
        return len(text[: node.end_mark.index].rstrip())
    if isinstance(node, yaml.SequenceNode):
        return _end(text, node.value[-1])
    name, value = node.value[-1]
    return max(_end(text, name), _end(text, value))


def _added(text: str, section: Any, key: str, value: Any, write: Any) -> str:
    if section.flow_style:
        end = _end(text, section.value[-1][1]) if section.value else section.end_mark.index - 1
        first = section.value[0][0].start_mark if section.value else section.start_mark
        gap = f"\n{' ' * first.column}" if first.line > section.start_mark.line else " "
        comma = f",{gap}" if section.value else ""
        return f"{text[:end]}{comma}{write(key)}: {write(value)}{text[end:]}"
    text += "" if text.endswith("\n") else "\n"
    end = text.index("\n", _end(text, section)) + 1
    indent = " " * section.value[0][0].start_mark.column
    lines = "".join(indent + line for line in as_yaml({key: value}).splitlines(keepends=True))
    return text[:end] + lines + text[end:]
