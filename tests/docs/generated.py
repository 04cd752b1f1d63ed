"""The parts of the docs that come from the code. Run this file to rewrite them."""

import inspect
import os
import re
import shlex
import subprocess
import sys
import tempfile
import textwrap
from functools import partial
from pathlib import Path

import click

import hpcfit
from hpcfit.cli.main import main
from hpcfit.model.job import Data, Job, Measured, Training
from hpcfit.model.node import Node, Site
from hpcfit.model.programs import Program
from hpcfit.report.errors.known import KNOWN_ERRORS
from hpcfit.runtime.integrations import ALL_HOOKS

ROOT = Path(__file__).resolve().parents[2]
DOCS = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
# These two commands print the same on every machine.
SAMPLE = re.compile(r"^\$ (hpcfit (?:plan|script) [^\n]*)\n.*?(?=^```)", re.DOTALL | re.MULTILINE)
SECTIONS = {
    "Node": Node,
    "site": Site,
    "site.programs": Program,
    "Job": Job,
    "data": Data,
    "training": Training,
    "measured": Measured,
}


def _row(name, field, schema):
    choices = next(
        (each["enum"] for each in [schema, *schema.get("anyOf", ())] if "enum" in each), ()
    )
    text = field.description
    if choices:
        text += f" One of {', '.join(f'`{str(choice).lower()}`' for choice in choices)}."
    if field.is_required():
        default = "required"
    elif field.default_factory or field.default in (None, (), {}):
        default = ""
    else:
        default = f"`{str(field.default).lower()}`"
    return f"| `{name}` | {default} | {text} |"


def keys():
    lines = [
        "# Node and job keys",
        "",
        "Generated from the models. [Node and job files](files.md) says how to write values.",
    ]
    for title, model in SECTIONS.items():
        properties = model.model_json_schema()["properties"]
        heading = f"## {title} file" if title[0].isupper() else f"### `{title}`"
        lines += ["", heading, "", "| Key | Default | Meaning |", "|---|---|---|"]
        lines += [_row(name, field, properties[name]) for name, field in model.model_fields.items()]
    return "\n".join(lines) + "\n"


def commands():
    lines = ["# Commands", "", "Generated from the code. `hpcfit COMMAND --help` prints the same."]
    root = click.Context(main, info_name="hpcfit", terminal_width=110, **main.context_settings)
    for name, command in main.commands.items():
        context = click.Context(command, info_name=name, parent=root)
        lines += ["", f"## hpcfit {name}", "", "```text", command.get_help(context), "```"]
    return "\n".join(lines) + "\n"


def _signature(name, function):
    """As it would be written in the source, without the modules of its types."""
    signature = inspect.signature(function)
    text = re.sub(r"(?:\b(?:hpcfit|typing|collections)\.(?:[a-z_]+\.)*)|'", "", str(signature))
    if len(name + text) > 100:
        inside, result = re.fullmatch(r"\((.*)\)( -> .*)?", text).groups("")
        parameters = re.split(r", (?=[*/]|\w+[:=])", inside)
        text = "(\n" + "".join(f"    {each},\n" for each in parameters) + ")" + result
    return ["```python", name + text, "```", ""]


def _entry(level, name, value, called):
    signature = _signature(name, value) if called else []
    return ["", f"{'#' * level} `{name}`", "", *signature, inspect.getdoc(value)]


def python():
    lines = [
        "# Python",
        "",
        "Generated from the code. [Starting jobs](jobs.md#from-python) has examples.",
        "The arguments of `Node` and `Job` are the [keys of their files](keys.md).",
    ]
    for name in hpcfit.__all__:
        value = getattr(hpcfit, name)
        lines += _entry(2, f"hpcfit.{name}", value, called=not inspect.isclass(value))
        if hasattr(value, "load"):
            lines += _entry(3, f"hpcfit.{name}.load", value.load, called=True)
    return "\n".join(lines) + "\n"


def _output(command):
    """What a line of the docs prints, in a folder that has only the examples."""
    script = f'hpcfit() {{ {shlex.quote(sys.executable)} -m hpcfit "$@"; }}\n{command}'
    env = {"COLUMNS": "100", "PATH": os.defpath, "PYTHONPATH": str(ROOT)}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "examples").symlink_to(ROOT / "examples")
        shell = ["bash", "-o", "pipefail", "-c", script]
        done = subprocess.run(shell, cwd=folder, env=env, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, f"{command}\n{done.stderr}"
    return done.stdout


def with_outputs(page):
    text = (ROOT / page).read_text()
    return SAMPLE.sub(lambda found: f"$ {found[1]}\n{_output(found[1])}", text)


def hooks():
    heading, rows = "| Hook | Compared with | Other releases |\n", {}
    for hook in ALL_HOOKS:
        library, oldest, newest, checked = hook.releases
        span = oldest if oldest == newest else f"{oldest} to {newest}"
        by_source = hook.name.startswith(("batchgeneratorsv2", "acvl_utils"))
        others = "By source" if by_source else "Left alone" if checked else "Hooked"
        rows.setdefault(f"{library} {span} | {others}", {})[f"`{hook.name}`"] = None
    table = "".join(f"| {name} | {rest} |\n" for rest, names in rows.items() for name in names)
    prose = (ROOT / "docs/reference/hooks.md").read_text().partition(heading)[0]
    return f"{prose}{heading}|---|---|---|\n{table}"


def troubleshooting():
    last_line = "An error that is not here gets no fix.\n"
    text = (ROOT / "docs/help/troubleshooting.md").read_text().partition(last_line)[0] + last_line
    for known in KNOWN_ERRORS:
        fix = textwrap.fill(known.fix.replace("{host}", "NODE"), 120, break_on_hyphens=False)
        text += f"\n### {', '.join(f'`{sign.strip()}`' for sign in known.signs)}\n\n{fix}\n"
    return text


PAGES = {
    "docs/help/troubleshooting.md": troubleshooting,
    "docs/reference/commands.md": commands,
    "docs/reference/hooks.md": hooks,
    "docs/reference/keys.md": keys,
    "docs/reference/python.md": python,
} | {
    str(page.relative_to(ROOT)): partial(with_outputs, page)
    for page in DOCS
    if SAMPLE.search(page.read_text())
}

if __name__ == "__main__":
    for page, make in PAGES.items():
        (ROOT / page).write_text(make())
