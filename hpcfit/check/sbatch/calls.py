"""Records of the programs that a script runs, with wrappers such as srun and env removed."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from hpcfit.check.bash.options import Option
from hpcfit.check.bash.text import Text
from hpcfit.check.sbatch.request import SrunStep

# Chores are housekeeping commands: they train nothing, launch nothing and finish quickly.
CHORES = frozenset(
    """
    awk basename bc cat cd chmod conda cp curl cut date dd deactivate df dirname disown du echo env
    expr fallocate false find free getconf getent git grep gunzip gzip head hostname id ifconfig ip
    jobs kill ldd ln ls lscpu mail mamba md5sum micromamba mkdir mktemp ml module mv nproc nslookup
    numactl nvcc nvidia-cuda-mps-control nvidia-smi pigz pip pip3 pixi poetry popd printenv printf
    ps pushd pwd pyenv readlink realpath rm rmdir rocm-smi rsync sacct sbatch sbcast scontrol sed
    seff seq shopt shuf sinfo sleep sort spack squeue sstat stat sync tail tar tee test touch tr
    type ulimit umask uname uniq unzip uv virtualenv wandb wc wget which whoami workon zip zstd
    """.split()
)

# A command's exit status is either tested by the script, or lost to a pipe or to a later command.
Fate = Literal["tested", "pipe", "later"]


class Container(NamedTuple):
    line: int
    program: str
    has_gpus: bool | None


class Context(NamedTuple):
    """The step, container, background job and loop that a command runs in."""

    step: SrunStep | None = None
    container: Container | None = None
    # True if ssh or mpirun started it, so its nodes and its number of copies are unknown.
    elsewhere: bool = False
    background: int = 0  # This numbers the `&` job that it runs in, and is 0 in the foreground.
    repeated: bool = False  # True inside a loop with an unknown number of iterations.


class Call(NamedTuple):
    words: tuple[Text, ...]
    context: Context
    env: Mapping[str, Text]
    env_open: bool = False  # True if the environment may hold variables that are not in `env`.
    tested_rank: bool = False
    stdout: Text | None = None
    # These thread limits are set but not exported, so the program does not get them.
    unexported: tuple[Option, ...] = ()
    setups: int = 0  # This counts the earlier setup commands, such as `module` and `source`.
    # A line inserted above this line runs after that setup and before this call. It is 0 if there
    # is no such place.
    entry: int = 0
    fate: Fate | None = None  # This is None if a failure of the call fails the script.

    @property
    def name(self) -> str:
        return program_name(self.words[0])

    @property
    def line(self) -> int:
        return self.words[0].line

    @property
    def is_hpcfit_env(self) -> bool:
        first = [program_name(word) for word in self.words[:4]]
        return first[:2] == ["hpcfit", "env"] or first[1:] == ["-m", "hpcfit", "env"]

    @property
    def is_script(self) -> bool:
        """Whether this call may start a training or srun that the checker cannot see."""
        first = self.words[0]
        runner = self.name in ("bash", "sh", "make", "xargs", "parallel") or self.name[-3:] == ".sh"
        return runner or "/" in first.text or not first.known or self.context.step is not None


def program_name(word: Text) -> str:
    return word.text.rpartition("/")[2]
