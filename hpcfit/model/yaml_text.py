"""Writing keys and values as YAML."""

import re
import sys
from collections.abc import Mapping
from typing import Any

import yaml


class _OneLine(yaml.SafeDumper):
    def represent_str(self, data: str) -> yaml.ScalarNode:
        # Only double quotes can escape a line break and so keep the value on one line.
        style = None if data.isprintable() else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", data, style)

    def ignore_aliases(self, data: Any) -> bool:
        return True


_OneLine.add_representer(str, _OneLine.represent_str)


def inline(value: Any, *, in_braces: bool = True) -> str:
    """Format a value as one line of YAML. With `in_braces`, text with a comma is quoted."""
    flow = in_braces or isinstance(value, Mapping | list | tuple)
    options: dict[str, Any] = {"width": sys.maxsize, "allow_unicode": True, "sort_keys": False}
    text = yaml.dump([value], Dumper=_OneLine, default_flow_style=flow, **options)
    return text[1:-2] if flow else re.sub(r"^- |\n\Z", "", text)


def as_yaml(keys: Mapping[Any, Any], comments: Mapping[str, str] | None = None) -> str:
    """Format keys as YAML, with indented sections and one-line lists.

    `comments` maps top-level keys to the comments that end their lines.
    """
    lines = []
    for key, value in keys.items():
        comment = f"  # {comments[key]}" if comments and comments.get(key) else ""
        if isinstance(value, Mapping) and value:
            inner = as_yaml(value).split("\n")[:-1]
            lines += [f"{inline(key)}:{comment}", *(f"  {line}" for line in inner)]
        else:
            lines.append(f"{inline(key)}: {inline(value, in_braces=False)}{comment}")
    return "".join(f"{line}\n" for line in lines)
