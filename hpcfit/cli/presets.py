"""`hpcfit presets`."""

from typing import TYPE_CHECKING

import click

from hpcfit.cli.output import json_option, show, show_json

if TYPE_CHECKING:
    from hpcfit.model.node import Node


@click.command()
@click.argument("name", required=False)
@json_option
def presets(name: str | None, as_json: bool) -> None:
    """List the known clusters, or print the node file of one, to copy and change."""
    from hpcfit.core.errors import InputError, closest
    from hpcfit.model.node import Node, preset_files

    files = preset_files()
    if name is not None:
        if name.lower() not in files:
            fix = f"write {closest(name.lower(), files) or 'one of ' + ', '.join(files)}"
            raise InputError("there is no such preset", fix, where=name)
        file = files[name.lower()]
        node = Node.load(file)
        if as_json:
            show_json(_keys(name.lower(), node))
        else:
            show(file.read_text(encoding="utf-8", errors="replace").rstrip())
        return
    nodes = {name: Node.load(file) for name, file in files.items()}
    if as_json:
        show_json([_keys(name, node) for name, node in nodes.items()])
        return
    rows = [("NAME", "CORES", "MEMORY", "GPUS", "LIMIT", "UNCONFIRMED")]
    rows += [_row(name, node) for name, node in nodes.items()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        show("  ".join(map(str.ljust, row, widths)).rstrip())


def _keys(name: str, node: "Node") -> dict[str, object]:
    return {**node.model_dump(mode="json", exclude_unset=True), "name": name}


def _row(name: str, node: "Node") -> tuple[str, str, str, str, str, str]:
    from hpcfit.core.units import format_size, format_time

    gpu = f"{node.gpu_model or 'GPU'} {format_size(node.gpu_memory) if node.gpu_memory else ''}"
    return (
        name,
        str(node.cores),
        format_size(node.memory),
        f"{node.gpus} × {gpu}" if node.gpus else "-",
        format_time(node.site.max_time) if node.site.max_time else "-",
        ", ".join(node.unconfirmed),
    )
