"""Reading a job back, and writing a changed one without losing anything that the user wrote."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from hpcfit.core.errors import InputError
from hpcfit.core.files import back_up, decode_text, read_text, replace_file
from hpcfit.core.notes import say
from hpcfit.model.document import parse_document
from hpcfit.model.editing import with_keys
from hpcfit.model.job import Job
from hpcfit.model.yaml_text import as_yaml


def check_target(output: str, node: str | None) -> None:
    """Raise InputError if a job file cannot be written to `output`.

    `hpcfit tune` checks this before it measures, because measuring may wait in a queue.
    """
    path = Path(output).resolve()
    if node and path == Path(node).resolve():
        raise InputError("it would overwrite the node file", "name another file", where=output)
    if output == "-" or (path.exists() and not path.is_file()):
        raise InputError("it is not a plain file", "name a job file", where=output)
    if not os.access(path.parent, os.W_OK) or (path.exists() and not os.access(path, os.W_OK)):
        raise InputError("cannot write it", "check the path and its permissions", where=output)


def given_keys(job: Job) -> dict[str, Any]:
    keys = job.model_dump(exclude_unset=True)
    return dict(json.loads(json.dumps(keys)))  # The JSON round trip turns tuples into lists.


def read_submitted(path: str) -> Job | None:
    """Read the keys that a job keeps in its folder. Return None if they are missing or damaged."""
    try:
        keys = dict(json.loads(read_text(path)))
    except (ValueError, TypeError):
        return None
    return Job.checked(keys, {"": path})


def write_job(
    output: str,
    source: str | None,
    changes: Mapping[str, Any],
    wanted: Job,
    *,
    always_back_up: bool = False,
) -> None:
    """Write the job file `source`, with `changes` applied, to `output`.

    If there is no source, or the edited text does not parse to `wanted`, write `wanted` afresh.
    """
    path = Path(output).resolve()
    try:
        text = edited = None if source is None else _edited(source, changes, wanted)
        if text is None:
            keys = given_keys(wanted)
            text = json.dumps(keys, indent=2) + "\n" if path.suffix == ".json" else as_yaml(keys)
            if source:
                say(f"{output} has the keys of {source}, but not its comments and layout")
        if path.exists() and (always_back_up or not (edited and path.samefile(str(source)))):
            say(f"kept the earlier {output} as {os.path.basename(back_up(path))}")
        replace_file(path, text.encode())
    except OSError as error:
        raise InputError(f"cannot write it: {error.strerror}", where=output) from None


def _edited(source: str, changes: Mapping[str, Any], wanted: Job) -> str | None:
    """Return the text of `source` with `changes`, or None if it does not parse to `wanted`.

    The result is parsed again because YAML features such as anchors can defeat an edit.
    """
    try:
        text = decode_text(Path(source).read_bytes(), "strict")
        edited = with_keys(text.replace("\r\n", "\n"), changes)
        if given_keys(Job.checked(parse_document(edited, source).data, {})) != given_keys(wanted):
            return None
    except (ValueError, yaml.YAMLError, AttributeError, OSError):
        return None
    return edited.replace("\n", "\r\n") if "\r\n" in text else edited
