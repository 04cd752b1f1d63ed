"""Container runtimes. Other code should test a runtime's attributes, not its name."""

from typing import Annotated, Any, NamedTuple

from pydantic import PlainValidator, WithJsonSchema

from hpcfit.core.errors import InputError
from hpcfit.model.values import AS_IS, lower, text
from hpcfit.model.words import spelling, split


class ContainerRuntime(NamedTuple):
    name: str
    image_option: str = ""
    """The srun option that starts each task in the container. If empty, `name` is a program."""
    mounts_option: str = ""
    workdir_option: str = ""
    entrypoint_option: str = ""

    @property
    def in_srun(self) -> bool:
        return bool(self.image_option)


APPTAINER, SINGULARITY = ContainerRuntime("apptainer"), ContainerRuntime("singularity")
PYXIS = ContainerRuntime(
    "pyxis",
    "--container-image",
    "--container-mounts",
    "--container-workdir",
    "--container-entrypoint",
)
EDF = ContainerRuntime("edf", "--environment")
RUNTIMES = {each.name: each for each in (APPTAINER, SINGULARITY, PYXIS, EDF)}

_HIDE_VARIABLES = ("--cleanenv", "-e", "--containall", "-C")


def _runtime(value: Any) -> str:
    if (name := lower(text(value))) not in RUNTIMES:
        raise InputError(f"{name[:60]!r} is no container runtime", f"write {' or '.join(RUNTIMES)}")
    return str(name)


def _options(value: Any) -> tuple[str, ...]:
    """Validate container options, and return them as typed so that variables expand on the node."""
    items = tuple(map(text, value if isinstance(value, list | tuple) else [value]))
    for word in (spelling(word) for item in items for word in split(item).words):
        if word in _HIDE_VARIABLES:
            cause = f"{word} would hide the job's ranks, GPUs and plan from the training"
            raise InputError(cause, "leave it out; --contain and --no-home hide only files")
    return items


RuntimeName = Annotated[
    str, PlainValidator(_runtime), WithJsonSchema({"enum": list(RUNTIMES), "type": "string"})
]
ContainerOptions = Annotated[
    tuple[str, ...], PlainValidator(_options), AS_IS, WithJsonSchema({"type": ["array", "string"]})
]
