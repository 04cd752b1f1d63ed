"""The shell templates: hpcfit's, and a site's own on top."""

import os
import traceback
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from hpcfit.core.errors import InputError
from hpcfit.render.library import TEMPLATES
from hpcfit.render.quoting import quote, shell_path, wrapped
from hpcfit.render.setup import checked_lines

ENTRY = "job.sh.j2"
Folder = str | os.PathLike[str] | None


def site_folder(templates: Folder) -> str | None:
    templates = templates or os.environ.get("HPCFIT_TEMPLATES") or None
    if templates is not None and not Path(templates, ENTRY).is_file():
        fix = f'add a {ENTRY} that starts with {{% extends "base.sh.j2" %}}'
        raise InputError(f"there is no {ENTRY} in it", fix, where=os.fspath(templates))
    return None if templates is None else os.path.abspath(templates)


def render(name: str, context: Mapping[str, Any], folder: str | None = None) -> str:
    try:
        blocks = {"site_blocks": _overridden_blocks(folder)}
        return _environment(folder).get_template(name).render({**context, **blocks})
    except Exception as error:
        if folder is None:
            raise
        # A site's template can raise anything.
        frames = traceback.extract_tb(error.__traceback__)
        places = [f"{each.filename}:{each.lineno}" for each in frames if folder in each.filename]
        cause = f"{type(error).__name__}: {error}"
        raise InputError(cause, "correct the template", where=(places or [folder])[-1]) from None


def _overridden_blocks(folder: str | None) -> set[str]:
    """Return the names of the blocks that the site's templates define.

    A script leaves out the blocks that its job does not use, unless the site overrides them.
    """
    paths = Path(folder).glob("*.j2") if folder else ()
    return {name for path in paths for name in _environment(folder).get_template(path.name).blocks}


@cache
def _environment(folder: str | None) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([folder, TEMPLATES] if folder else [TEMPLATES]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        # Jinja's usual {# would swallow bash's ${#array[@]}.
        comment_start_string="{##",
        comment_end_string="##}",
    )
    environment.filters.update(
        quote=quote, checked_lines=checked_lines, path=shell_path, wrapped=wrapped
    )
    return environment
