"""Follow simple commands, without running any, and record the programs that they would start."""

import re
from collections.abc import Sequence

from hpcfit.check.bash.builtins import DECLARATIONS, Builtins
from hpcfit.check.bash.conditions import Status, decide
from hpcfit.check.bash.expand import assigned
from hpcfit.check.bash.options import Option, Options, grammar, read_options
from hpcfit.check.bash.outline import ShellCommand
from hpcfit.check.bash.state import ANYTHING, State
from hpcfit.check.bash.syntax import Statement
from hpcfit.check.bash.text import UNKNOWN, UNSET, Text, Unreadable, at, join
from hpcfit.check.bash.words import Arithmetic, Literal, plain
from hpcfit.check.sbatch.calls import Call, program_name
from hpcfit.check.sbatch.known_options import SBATCH, Release
from hpcfit.check.sbatch.output import printed
from hpcfit.check.sbatch.request import Request
from hpcfit.check.sbatch.slurm_env import batch_variables
from hpcfit.check.sbatch.wrappers import assign_all, unwrap
from hpcfit.core.threads import POOLS
from hpcfit.records.folder import RUNTIME_SCRIPT

_SHELLS = ("bash", "sh", "zsh", "dash", "ksh")
_SHELL_OPTIONS = grammar("o O rcfile init-file")
# A sourced file that cannot be read is most likely there to set these variables.
_SET_BY_HELPERS = re.compile(r"MASTER_|OMP_|(NODE_|LOCAL_)?RANK$|\w+_NUM_THREADS")
_SETUP = ("source", ".", "module", "ml", "conda", "mamba", "micromamba", "workon", "spack")
_LIMITS = frozenset(pool.variable for pool in POOLS)
_MAX_DEPTH = 12


class Shell(Builtins):
    def __init__(self, request: Request, release: Release | None) -> None:
        variables = batch_variables(request, release)
        super().__init__(State({name: (text,) for name, text in variables.items()}, set(variables)))
        if exports := request.options.get("export"):
            assign_all(self.state, exports.value)
        # A script without directives is likely started by another one, which may set variables.
        self.state.sourced |= not request.options.given
        self.request = request
        self.depth = 0
        self.setups = 0
        # Maps each thread limit to the line that last assigned it without `export`.
        self.limit_lines: dict[str, int] = {}
        # Maps each script that this one writes and submits to its sbatch options.
        self.submitted: dict[Text, Options] = {}

    def follow(self, script: Statement) -> None:
        self.run(script)
        self.state.leaving = ""
        if handler := self.traps.get("EXIT"):
            self.evaluate(handler)

    def simple(self, command: ShellCommand) -> Status:
        count = next((i for i, word in enumerate(command.words) if not assigned(word)), None)
        if count is None:
            for word in command.words:
                self.assign(word)
                if (found := assigned(word)) and found[0] in _LIMITS:
                    self.limit_lines[found[0]] = command.line
            return None
        prefix, words = command.words[:count], command.words[count:]
        first = words[0][0]
        name = first.text.text if isinstance(first, Literal) else ""
        if name == "((" and len(words) > 1 and isinstance(words[1][0], Arithmetic):
            return self.holds(self.string(words[1][0].expression).text, command.line)
        if name in DECLARATIONS and plain(words[0]):
            self.declare(name, words[1:])
            return True
        fields = [self.string(word) for word in words] if name == "[[" else self.fields(words)
        outer, exported = self.stdin, set(self.state.exported) if prefix else set()
        if command.stdin is not None:
            self.stdin = self.string(command.stdin)
        names = [found[0] for found in map(assigned, prefix) if found]
        saved = {name: self.state.variables.get(name) for name in names}
        for word in prefix:
            self.assign(word, export=True)
        status = self._redirected(command, fields) if fields else None
        self.state.restore(saved)
        self.state.exported -= set(names) - exported
        self.stdin = outer
        return status

    def _redirected(self, command: ShellCommand, words: list[Text]) -> Status:
        if command.stdout is None:
            return self.dispatch(words)
        target, outer, self.output = self.string(command.stdout), self.output, []
        calls = len(self.calls)
        status = self.dispatch(words)
        earlier = [self.files.get(_path(target), ANYTHING[0])] if command.appends else []
        self.files[_path(target)] = join([*earlier, *self.output])
        self.budget.spend(0, len(self.files[_path(target)].text))
        self.output = outer
        if len(self.calls) > calls:
            self.calls[-1] = self.calls[-1]._replace(stdout=target)
        return status

    def dispatch(self, words: Sequence[Text], functions: bool = True) -> Status:
        name, texts = words[0].text, [word.text for word in words[1:]]
        if name in _SETUP and not self.context.step and not self.context.container:
            self.setups += 1
            self.starts[:] = [0] * len(self.starts)
        if functions and name in self.state.functions:
            return self._call(self.state.functions[name], words)
        if name in ("[", "[[", "test"):
            return self._test(words[1:-1] if name == "[" else words[1:], patterns=name == "[[")
        if name in ("command", "builtin") and texts:
            return None if texts[0].startswith("-") else self.dispatch(words[1:], functions=False)
        if name == "eval":
            self.state.sourced |= any(word.anything for word in words[1:2])
            return self.evaluate(join(words[1:], " "))
        if name in ("source", ".") and texts:
            return self._source(words[1], bool(texts[1:]))
        if name == "exec":
            if texts:
                self.replaced |= not self.depth
                self._start(words[1:])
                self.state.leaving = "exit"
            return None
        if self.builtin(name, words[1:]):
            return {"true": True, ":": True, "false": False}.get(name)
        self._start(words)
        return None

    def _test(self, words: Sequence[Text], patterns: bool) -> Status:
        self.state.note_test(list(words))
        # A script that tests an unset Slurm variable either expects it from sbatch's command line
        # or handles its absence, so treat the variable as unknown from here on.
        checked = set(UNSET.findall(join(words).text))
        if checked:
            self.budget.spend(len(self.state.variables) / 10)
            for name in self.state.variables:
                if self.state.get(name).text in checked:
                    self.state.put(name, *ANYTHING)
            return None
        return decide([word.text for word in words], patterns)

    def _call(self, body: Statement, words: Sequence[Text]) -> Status:
        if self.calling.count(words[0].text) > 1:
            self._unknown(words[0].line)
            return None
        outer, self.state.arguments = self.state.arguments, tuple(words[1:])
        self.calling.append(words[0].text)
        self.locals.append({})
        with self.rejoining("return"):
            self.run(body)
        self.state.restore(self.locals.pop())
        self.calling.pop()
        self.state.arguments = outer
        return None

    def _unknown(self, line: int) -> None:
        self.calls.append(Call((at(line, UNKNOWN),), self.context, {}, env_open=True))
        self.output.append(at(line, UNKNOWN))

    def evaluate(self, source: Text) -> Status:
        """Follow text as shell code.

        Text that does not parse is recorded as one unknown program.
        """
        if self.depth < _MAX_DEPTH and self.parses(source):
            self.depth += 1
            self.run(self.parsed(source))
            self.depth -= 1
        else:
            self._unknown(source.line)
        return None

    def parses(self, source: Text) -> bool:
        try:
            self.parsed(source)
        except Unreadable:
            self.budget.spend()  # This raises again if the cause was an exhausted budget.
            return False
        return True

    def _source(self, path: Text, has_arguments: bool) -> Status:
        if (written := self.files.get(_path(path))) and not written.anything:
            return self.evaluate(written)
        usual = r"activate|conda|mamba|bashrc|profile|lmod|modules?(\.sh|/init)"
        usual += rf"|/job-\w+/{RUNTIME_SCRIPT}$"  # This is hpcfit's own runtime script.
        if not re.search(usual, path.text):
            self.state.sourced = True
            for name in filter(_SET_BY_HELPERS.match, list(self.state.variables)):
                self.state.put(name, *ANYTHING)
            if has_arguments:
                self._unknown(path.line)
        return None

    def _start(self, words: Sequence[Text]) -> None:
        """Follow a new process through its wrappers."""
        outer, earlier = self.context.step, len(self.output)
        with self.subshell():
            while found := unwrap(words, self.state, self.context, self.request, self.stdin):
                self.budget.spend(len(words) / 4 + len(self.state.exported) / 10)
                words, self.context = found
            if not self._inner_shell(words):
                self.budget.spend(len(self.state.exported) / 10)
                call = self._call_of(words)
                self.calls.append(call)
                if call.name == "sbatch":
                    self._submit(read_options(words[1:], SBATCH))
                self.output.append(printed(call, self.stdin, self.request, self.calculate))
            # The tasks' output is just unknown text to the batch shell, so drop its markers.
            if self.context.step is not outer:
                self.output[earlier:] = [at(words[0].line, UNKNOWN)]

    def _call_of(self, words: Sequence[Text]) -> Call:
        state = self.state
        return Call(
            tuple(words),
            self.context,
            state.environment(),
            state.sourced,
            state.tested_rank,
            unexported=tuple(
                Option(name, state.get(name), line)
                for name, line in self.limit_lines.items()
                if state.get(name).line and name not in state.exported
            ),
            setups=self.setups,
            entry=next(filter(None, self.starts), 0),
        )

    def _submit(self, options: Options) -> None:
        source = self.files.get(_path(options.rest[0])) if options.rest else self.stdin
        if source and not source.text.startswith(UNKNOWN) and not options.get("wrap"):
            self.submitted.setdefault(source, options)

    def _inner_shell(self, words: Sequence[Text]) -> bool:
        """Follow `bash -c`, `bash <<EOF` or a script that this one wrote.

        Return False otherwise.
        """
        source: Text | None = None
        flags: list[str] = []
        if program_name(words[0]) in _SHELLS:
            options = read_options(words[1:], _SHELL_OPTIONS)
            flags = [word.text for word in words[1 : len(words) - len(options.rest)]]
            words = options.rest
            if options.get("c") and words:
                source, words = words[0], words[1:]
            elif not options.open and (options.get("s") or not words):
                source, words = self.stdin, (*ANYTHING, *words)
        if source is None and words:
            source = self.files.get(_path(words[0]))
        if source is None or source.anything:
            return False
        state = self.state
        state.variables = {
            # An unexported variable is unknown here, since the submitter may have exported it.
            name: value if name in state.exported else ANYTHING
            for name, value in state.variables.items()
        }
        state.name, state.arguments = (words or ANYTHING)[0], tuple(words[1:])
        state.options = frozenset()
        state.set_options(flags or shebang(source.text))
        outer = self.traps, self.locals, self.stdin
        self.traps, self.locals, self.stdin = {}, [], None
        self.evaluate(source)
        self.traps, self.locals, self.stdin = outer
        return True


def shebang(source: str) -> list[str]:
    """Return the words of a script's #! line."""
    return source.partition("\n")[0].split() if source.startswith("#!") else []


def _path(word: Text) -> str:
    return word.text.removeprefix("./")
