"""The parts of the docs that come from the code. Run this file to rewrite them."""

import re
import subprocess
import sys
from pathlib import Path

from hpcfit.model.job import Data, Job, Measured, Training
from hpcfit.model.node import Node, Site
from hpcfit.model.programs import Program
from hpcfit.runtime.integrations import ALL_HOOKS

ROOT = Path(__file__).resolve().parents[2]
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


def reference():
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


def readme():
    command = [sys.executable, "-m", "hpcfit", "plan", "examples/node.yaml"]
    plan = subprocess.check_output(command, cwd=ROOT, env={"COLUMNS": "100"}, encoding="utf-8")
    sample = re.compile(r"(?<=\$ hpcfit plan examples/node.yaml\n).*?(?=```)", re.DOTALL)
    text, found = sample.subn(lambda _: plan, (ROOT / "README.md").read_text(), count=1)
    assert found == 1
    return text


def hooks():
    heading, rows = "| Hook | Compared with | Other releases |\n", {}
    for hook in ALL_HOOKS:
        library, oldest, newest, checked = hook.releases
        span = oldest if oldest == newest else f"{oldest} to {newest}"
        by_source = hook.name.startswith(("batchgeneratorsv2", "acvl_utils"))
        others = "By source" if by_source else "Left alone" if checked else "Hooked"
        rows.setdefault(f"{library} {span} | {others}", {})[f"`{hook.name}`"] = None
    table = "".join(f"| {', '.join(names)} | {rest} |\n" for rest, names in rows.items())
    prose = (ROOT / "docs/reference/hooks.md").read_text().partition(heading)[0]
    return f"{prose}{heading}|---|---|---|\n{table}"


PAGES = {"docs/reference/keys.md": reference, "docs/reference/hooks.md": hooks, "README.md": readme}

if __name__ == "__main__":
    for page, make in PAGES.items():
        (ROOT / page).write_text(make())
