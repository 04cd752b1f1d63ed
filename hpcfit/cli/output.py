"""Printing: results to stdout, everything else to stderr."""

import json
import os
from typing import Any

import click


def show(text: str = "") -> None:
    """Print a result. Colours are dropped when piped or under NO_COLOR."""
    colour = False if os.environ.get("NO_COLOR") else bool(os.environ.get("FORCE_COLOR")) or None
    click.echo(text, color=colour)


def show_json(value: Any) -> None:
    click.echo(json.dumps(value, indent=2))


json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for programs.")
