"""Training programs that need more than their command to run well. A site can add its own."""

import os
import re
from collections.abc import Mapping
from functools import cache
from typing import Any

from pydantic import ConfigDict, Field

from hpcfit.core.errors import InputError
from hpcfit.model.base import Section, file_origins
from hpcfit.model.command import Command
from hpcfit.model.document import read_document
from hpcfit.model.values import Lines, Positive, Text, VariableName


class Program(Section):
    """What hpcfit knows of a program."""

    commands: Lines = Field(default=(), description="Its executables, scripts and modules.")
    flag: Text | None = Field(default=None, description="An argument that marks any command as it.")
    starts_ranks: bool = Field(default=False, description="It needs no launcher.")
    ranks: Positive | None = Field(
        default=None, description="How many ranks it starts. Default: one for each GPU."
    )
    ranks_option: Text | None = Field(default=None, description="Its option for their number.")
    devices_option: Text | None = Field(default=None, description="Its option that lists GPUs.")
    one_node: bool = Field(default=False, description="Its ranks cannot span nodes.")
    resume_args: Lines = Field(default=(), description="Arguments that resume a training.")
    cannot_resume_with: Lines = Field(default=(), description="Options that exclude those.")
    data_variable: VariableName | None = Field(
        default=None, description="The variable in which it looks for its data."
    )
    dataset_marker: Text | None = Field(
        default=None, description="A file in a dataset's folder, if it wants the folder above."
    )
    remade_files: Lines = Field(
        default=(), description="Patterns of files in its data that it can make again."
    )
    first_run_alone: bool = Field(
        default=False, description="It prepares the data, so other runs wait for its first batch."
    )
    extra_workers: float = Field(
        default=0, ge=0, le=100, description="Other processes that it keeps for each worker."
    )
    pools: dict[VariableName, Positive] = Field(
        default={}, description="Variables that count processes: the workers, up to this many."
    )

    def ranks_in(self, command: Command) -> int | None:
        """Return how many ranks the command starts on a node.

        Return None if that depends on the number of GPUs or on a variable.
        """
        if devices := _value(command, self.devices_option):
            return None if "$" in devices else len(devices.strip("[](),").split(","))
        if number := _value(command, self.ranks_option):
            return int(number) or None if re.fullmatch("[0-9]{1,6}", number) else None
        return self.ranks


_BUILT_IN: dict[str, dict[str, Any]] = {
    "nnU-Net": {
        "commands": ("nnUNetv2_train", "nnunetv2.run.run_training"),
        "starts_ranks": True,
        "ranks": 1,
        "ranks_option": "-num_gpus",
        "one_node": True,
        "resume_args": ("--c",),
        "cannot_resume_with": ("-pretrained_weights", "--val"),
        "data_variable": "nnUNet_preprocessed",
        "dataset_marker": "dataset.json",
        "remade_files": ("*.npy",),  # Before release 2.6 it unpacks each .npz.
        "first_run_alone": True,  # It writes splits_final.json, and may unpack the volumes.
        "extra_workers": 0.5,  # It keeps extra workers for the validation after each epoch.
        "pools": {"nnUNet_def_n_proc": 8},
    },
    "Ultralytics": {
        "commands": ("yolo", "ultralytics"),
        "starts_ranks": True,
        "ranks": 1,
        "devices_option": "device",
        "one_node": True,
        "extra_workers": 2,  # Its validation has twice the workers.
    },
    "TRL": {"commands": ("trl",), "starts_ranks": True, "ranks_option": "--num_processes"},
    "PyTorch's ImageNet example": {"flag": "--multiprocessing-distributed", "starts_ranks": True},
}


@cache
def built_in_programs() -> dict[str, Program]:
    return {name: Program.model_construct(**keys) for name, keys in _BUILT_IN.items()}


def _value(command: Command, option: str | None) -> str | None:
    """Return the last value given for an option, either after `=` or as the next word."""
    value = None
    for word, following in zip(command.typed, (*command.typed[1:], None), strict=True):
        name, equals, rest = word.partition("=")
        if name == option:
            value = rest if equals else following
    return value


def has_option(command: Command, option: str) -> bool:
    return any(word.partition("=")[0] == option for word in command.typed)


def find_program(command: Command, own: Mapping[str, Program]) -> tuple[str, Program] | None:
    """Return the name and description of the known program that a command starts, or None.

    The site's programs (`own`) are tried first, and replace built-in ones of the same name.
    """
    started = os.path.basename(command.typed[-len(command.words)])
    for name, program in {**own, **built_in_programs(), **own}.items():
        if started in program.commands or (program.flag and program.flag in command.typed):
            return name, program
    return None


class _ProgramsFile(Section):
    model_config = ConfigDict(defer_build=True)  # Few sites have this file.
    programs: dict[str, Program]


def site_programs() -> dict[str, Program]:
    """Return the programs defined in the file that HPCFIT_PROGRAMS names."""
    path = os.environ.get("HPCFIT_PROGRAMS")
    if not path:
        return {}
    if not os.path.isfile(path):
        raise InputError(f"there is no file {path}", "correct or unset it", where="HPCFIT_PROGRAMS")
    data, lines = read_document(path)
    return _ProgramsFile.checked(data, file_origins(path, lines)).programs
