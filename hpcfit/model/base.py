"""Base class of the file models: lenient key spelling, and errors with file, line and fix."""

from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, PrivateAttr, ValidationError, model_validator
from pydantic_core import ErrorDetails

from hpcfit.core.errors import InputError, closest
from hpcfit.model.document import plain_key

_Section = TypeVar("_Section", bound="Section")


class Origins(dict[str, str]):
    """Maps each dotted key to where it was set: `file:line`, or a command-line option.

    All instances are equal, so that origins do not affect the comparison of models.
    """

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Origins)

    def find(self, key: str) -> str:
        while key not in self and key:
            key = key.rpartition(".")[0]
        return self.get(key, "")


class Section(BaseModel):
    """A file, or one of its mappings."""

    model_config = ConfigDict(frozen=True, extra="forbid")
    _origins: Origins = PrivateAttr(default_factory=Origins)

    @model_validator(mode="before")
    @classmethod
    def _plain_keys(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return data
        plain = {plain_key(key): value for key, value in data.items()}
        # A known key without a value counts as absent. An unknown one is kept, to be reported.
        return {
            key: value
            for key, value in plain.items()
            if value is not None or key not in cls.model_fields
        }

    @classmethod
    def checked(
        cls: type[_Section], data: Mapping[str, Any], origins: Mapping[str, str]
    ) -> _Section:
        """Validate `data`. On failure, raise an InputError that says where the bad key was set."""
        places = Origins(origins)
        try:
            section = cls.model_validate(data)
        except ValidationError as error:
            # A misspelt key also makes a required key go missing, so report the misspelling.
            fault = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
            explained = _explain(cls, fault)
            explained.where = places.find(explained.key)
            raise explained from None
        section._origins = places
        return section

    def origin(self, key: str) -> str:
        """Return where a dotted key was set, or "" if that is not known."""
        return self._origins.get(key, "")


def file_origins(name: str, lines: Mapping[str, int]) -> dict[str, str]:
    return {"": f"{name}:1", **{key: f"{name}:{line}" for key, line in lines.items()}}


def _sections(model: type[BaseModel], prefix: str = "") -> dict[str, type[BaseModel]]:
    """Return the model and its nested section models, by the prefix of their dotted keys."""
    found = {prefix: model}
    for name, field in model.model_fields.items():
        for kind in (field.annotation, *getattr(field.annotation, "__args__", ())):
            if kind in Section.__subclasses__():
                found |= _sections(kind, f"{prefix}{name}.")
    return found


def _fix_unknown(model: type[BaseModel], key: str) -> str:
    sections = _sections(model)
    parent, dot, name = key.rpartition(".")
    # Match by longest prefix: under `programs:`, the key also contains the entry's name.
    siblings = sections[max(filter((parent + dot).startswith, sections), key=len)].model_fields
    elsewhere = [prefix for prefix, section in sections.items() if name in section.model_fields]
    if elsewhere:
        places = [
            f"under `{prefix[:-1]}:`" if prefix else "to the top level" for prefix in elsewhere
        ]
        return f"move it {' or '.join(places)}"
    if meant := closest(name, siblings):
        return f"write `{meant}`"
    return f"use one of {', '.join(siblings)}"


def _explain(model: type[BaseModel], fault: ErrorDetails) -> InputError:
    key = ".".join(str(part) for part in fault["loc"])
    kind, given = fault["type"], fault["input"]
    own = fault.get("ctx", {}).get("error")
    if isinstance(own, InputError):
        return InputError(own.cause, own.fix, key=".".join(filter(None, [key, own.key])))
    if kind == "extra_forbidden":
        return InputError("there is no such key", _fix_unknown(model, key), key=key)
    if kind == "missing":
        return InputError("this key is required", f"add a line `{fault['loc'][-1]}: …`", key=key)
    wanted = {
        "int": "a whole number",
        "bool": "yes or no",
        "string": "text, in quotes if it starts with a brace or bracket",
        "dict": "indented `key: value` lines",
        "model": "indented `key: value` lines",
        "tuple": "a list, like [a, b]",
    }.get(kind.partition("_")[0], fault["msg"].removeprefix("Input should be "))
    if kind.startswith(("greater", "less")):
        wanted = f"a number {wanted}"
    return InputError(f"{str(given)[:60]!r} is not valid here", f"write {wanted}", key=key)
