"""Parse calls of torchrun, accelerate and deepspeed into one common set of option names."""

import re
from typing import NamedTuple

from hpcfit.check.bash.options import Option, Options, grammar, read_options
from hpcfit.check.bash.text import Text
from hpcfit.check.sbatch.calls import Call
from hpcfit.check.sbatch.request import share

_TORCHRUN = grammar(
    "nnodes nproc-per-node node-rank master-addr master-port rdzv-backend rdzv-endpoint rdzv-id "
    "rdzv-conf r/redirects t/tee",
    "standalone m/module no-python run-path use-env virtual-local-rank",
)
_ACCELERATE = grammar(
    "num-machines/nnodes num-processes machine-rank/node-rank main-process-ip/master-addr "
    "main-process-port/master-port rdzv-backend config-file gpu-ids t/tee",
    "m/module no-python multi-gpu cpu use-deepspeed use-fsdp use-megatron-lm same-network debug "
    "q/quiet enable-cpu-affinity",
)
_DEEPSPEED = grammar(
    "num-nodes/nnodes num-accelerators/num-gpus/nproc-per-node node-rank master-addr master-port "
    "H/hostfile i/include e/exclude launcher",
    "module no-python no-ssh no-local-rank no-ssh-check force-multi bind-cores-to-rank",
)
_GRAMMARS = {"torchrun": _TORCHRUN, "accelerate": _ACCELERATE, "deepspeed": _DEEPSPEED}
_MODULES = {
    "torch.distributed.run": "torchrun",
    "torch.distributed.launch": "torchrun",
    "accelerate.commands.launch": "accelerate",
    "deepspeed.launcher.runner": "deepspeed",
}
PYTHON = re.compile(r"python[0-9.]*")
PYTHON_OPTIONS = grammar("W X")


class LauncherCall(NamedTuple):
    name: str
    options: Options
    legacy: bool = False  # True for the older torch.distributed.launch.

    @property
    def defaults_hold(self) -> bool:
        """Whether an option that is not given is known to have its default."""
        return not self.options.open and not self.options.get("config-file", "hostfile")

    @property
    def nodes(self) -> int | None:
        if text := self.options.text("nnodes"):
            fewest, _, most = text.partition(":")
            return self.options.number("nnodes") or (
                int(most) if most == fewest and re.fullmatch("[0-9]{1,9}", most) else None
            )
        return 1 if self.name == "torchrun" and self.defaults_hold else None

    @property
    def standalone(self) -> Option | None:
        return self.options.get("standalone")

    @property
    def static(self) -> bool:
        """Whether the rendezvous is static and uses node ranks. c10d and etcd assign their own."""
        backend = self.options.text("rdzv-backend")
        return not self.standalone and (backend == "static" if backend else not self.options.open)

    def _endpoint(self) -> tuple[Option, Option | None] | None:
        option = self.options.get("rdzv-endpoint")
        if not option or not option.value.text:
            return None
        host, colon, port = option.value.text.rpartition(":")
        if not colon or "]" in port:
            return option, None
        parts = option.value.cut(0, len(host)), option.value.cut(len(host) + 1)
        return option._replace(value=parts[0]), option._replace(value=parts[1])

    @property
    def address(self) -> Option | None:
        endpoint = self._endpoint()
        return endpoint[0] if endpoint else self.options.get("master-addr")

    @property
    def port(self) -> Option | None:
        if endpoint := self._endpoint():
            return endpoint[1]
        return self.options.get("master-port") if self.static else None

    def processes(self, gpus: int | None, nodes: int | None) -> int | None:
        """Return the ranks started per node, given the GPUs per node and the step's node count."""
        if self.name == "accelerate":
            if not self.options.get("num-processes"):
                return (
                    gpus or None if self.options.get("multi-gpu") and self.defaults_hold else None
                )
            machines = self.nodes if self.options.get("nnodes") else nodes
            return share(self.options.number("num-processes"), machines)
        given = self.options.text("nproc-per-node")
        if given in ("gpu", "auto"):
            return gpus or None
        if given is not None:
            return self.options.number("nproc-per-node")
        if not self.defaults_hold or self.options.get("include", "exclude"):
            return None
        return 1 if self.name == "torchrun" else gpus or None


def _split(call: Call) -> tuple[str, tuple[Text, ...]]:
    """Return the name of the possible launcher that a call starts, and its arguments."""
    words = call.words
    if PYTHON.fullmatch(call.name):
        for index, word in enumerate(words[1:8], 1):
            if word.text in _MODULES and words[index - 1].text.endswith("m"):
                return _MODULES[word.text], words[index + 1 :]
            if word.text.removeprefix("-m") in _MODULES:
                return _MODULES[word.text.removeprefix("-m")], words[index + 1 :]
    if call.name == "accelerate":
        launches = len(words) > 1 and words[1].text == "launch"
        return "accelerate" * launches, words[2:]
    return call.name.removesuffix("-launch"), words[1:]


def read_launcher(call: Call) -> LauncherCall | None:
    name, words = _split(call)
    if name not in _GRAMMARS:
        return None
    options = read_options(words, _GRAMMARS[name], guess=True)
    if name == "torchrun":
        from_env = (
            Option(variable[4:].lower().replace("_", "-"), value, value.line)
            for variable, value in sorted(call.env.items())
            if variable.startswith("PET_") and (variable, value.text) != ("PET_STANDALONE", "0")
        )
        options = options._replace(given=(*from_env, *options.given))
    legacy = any(word.text.endswith("torch.distributed.launch") for word in call.words[:8])
    return LauncherCall(name, options, legacy)
