"""The programs that a script runs, once its wrappers are peeled off."""

from collections.abc import Mapping
from typing import NamedTuple

from hpcfit.check.bash.options import Option, Options
from hpcfit.check.bash.text import Text
from hpcfit.check.sbatch.request import SrunStep

# Housekeeping: these train nothing, start nothing and end soon.
CHORES = frozenset(
    """
    awk basename bc cat cd chmod conda cp curl cut date dd deactivate df dirname disown du echo env
    expr fallocate false find free getent git grep gunzip gzip head hostname id ifconfig ip jobs
    kill ldd ln ls lscpu mail mamba md5sum micromamba mkdir mktemp ml module mv nproc nslookup
    numactl nvcc nvidia-cuda-mps-control nvidia-smi pigz pip pip3 pixi poetry popd printenv printf
    ps pushd pwd pyenv readlink realpath rm rmdir rocm-smi rsync sacct sbatch sbcast scontrol sed
    seff seq shopt shuf sinfo sleep sort spack squeue sstat stat sync tail tar tee test touch tr
    type ulimit umask uname uniq unzip uv virtualenv wandb wc wget which whoami workon zip zstd
    """.split()
)


class Container(NamedTuple):
    line: int
    program: str
    options: Options
    has_gpus: bool | None


class Context(NamedTuple):
    """What surrounds a command."""

    step: SrunStep | None = None
    container: Container | None = None
    elsewhere: bool = False  # started by ssh or mpirun, on nodes and in numbers not known
    background: int = 0  # which `&` it runs under
    repeated: bool = False  # in a loop of unknown length


class Call(NamedTuple):
    words: tuple[Text, ...]
    context: Context
    env: Mapping[str, Text]
    env_open: bool = False  # The environment may hold more.
    tested_rank: bool = False
    stdout: Text | None = None
    unexported: tuple[Option, ...] = ()  # thread limits that are set, and do not reach it
    setups: int = 0  # how often the script has changed its software so far
    entry: int = 0  # the line above which a new one would run before it, and after that setup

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
        """Whether it may well start a training, or srun, out of sight."""
        first = self.words[0]
        runner = self.name in ("bash", "sh", "make", "xargs", "parallel") or self.name[-3:] == ".sh"
        return runner or "/" in first.text or not first.known or self.context.step is not None


def program_name(word: Text) -> str:
    return word.text.rpartition("/")[2]
