"""Rules for directives that sbatch refuses or ignores because of how they are written."""

import re
from collections.abc import Iterator
from difflib import get_close_matches
from itertools import islice
from typing import NamedTuple

from hpcfit.check.bash.options import read_options
from hpcfit.check.bash.text import UNKNOWN, Text
from hpcfit.check.edits import rewrite, substitute
from hpcfit.check.rules.rule import Fault, Faults, rule
from hpcfit.check.sbatch.directives import arguments, has_open_quote
from hpcfit.check.sbatch.known_options import (
    COSMETIC,
    LONG_NAMES,
    OPTIONAL,
    PLUGIN_OPTIONS,
    SBATCH,
    SRUN_ONLY,
    SRUN_SWITCHES,
    meanings,
)
from hpcfit.check.sbatch.reading import Script

_NEAR_DIRECTIVE = re.compile(r"(\s*(#?)(\s*)([A-Za-z]{4,8}):?)\s+(-.*)")
_NEAR_SHEBANG = re.compile(r"\s*(?:#\s*!|!#?|#)\s*(/(?:usr/)?bin/(?:env +)?\w*sh\b.*)")
_RENAMED = {"workdir": "chdir", "share": "oversubscribe"}
_REMOVED = ("checkpoint", "checkpoint-dir", "immediate", "minsockets", "mincores", "minthreads")
# Maps other schedulers' option names, and ambiguous abbreviations, to the likely sbatch option.
_MEANT = {
    "cpus": "cpus-per-task",
    "cpu": "cpus-per-task",
    "cpus-per-node": "mincpus",
    "email": "mail-user",
    "gpu": "gpus",
    "memory": "mem",
    "name": "job-name",
    "project": "account",
    "queue": "partition",
    "walltime": "time",
}


class Flag(NamedTuple):
    """One option of a directive, or a word that belongs to none."""

    word: str
    spelt: str = ""  # This is the option's name as written, with its dashes.
    name: str = ""  # This is the long name, or empty if sbatch has no such option.
    value: str | None = None


def _flags(words: list[Text], script: Script) -> Iterator[Flag]:
    rest = [word.text for word in reversed(words)]
    while rest:
        word = rest.pop()
        if word.startswith(UNKNOWN):
            continue
        if not word.startswith("-") or word == "-":
            yield Flag(word)
            continue
        if word.startswith("--"):
            spelt, equals, given = word.partition("=")
            names = meanings(spelt[2:], script.cluster.release)
            name = SBATCH.resolve(names[0]) if len(names) == 1 else ""
            value = given if equals else None
        else:
            end = 2  # Short options without a value may be combined, as in -vH.
            while word[end:] and SBATCH.aliases.get(word[end - 1]) in SBATCH.switches:
                end += 1
            spelt, value = f"-{word[end - 1]}", word[end:] or None
            name = SBATCH.aliases.get(word[end - 1], "")
        takes_value = name in SBATCH.valued or not name
        if value is None and takes_value and rest and not re.match(r"--\w", rest[-1]):
            value = rest.pop()
        if word != "--":
            yield Flag(word, spelt, name, value)


def _is_meant_as_directive(script: Script, found: re.Match[str]) -> bool:
    """Return whether a line that resembles a directive is a typo, and not disabled on purpose.

    People disable one with `##SBATCH`, `#xSBATCH` or, next to real directives, `# SBATCH`.
    """
    word = found[4].upper()
    if word != "SBATCH" and ("SBATCH" in word or not get_close_matches(word, ["SBATCH"], 1, 0.8)):
        return False
    if found[3] and (script.directives.words or found[4] != "SBATCH"):
        return False
    options = read_options(arguments(f"#SBATCH {found[5]}", 1), SBATCH)
    given = {o.name for o in (*script.directives.late, *script.directives.components[0])}
    return not options.rest and any(option.name not in given for option in options.given)


@rule("error", repairs=True)
def misspelt_directive(script: Script) -> Faults:
    """A line was meant as a directive, but does not start with exactly `#SBATCH`. sbatch takes it
    for a comment, and says nothing. To switch a directive off, write `##SBATCH`.

    Bad:
        #SBTACH --time=12:00:00
    Good:
        #SBATCH --time=12:00:00
    """
    for line, row in enumerate(script.rows[: script.directives.first_command or None][:1000], 1):
        found = None if row.startswith("#SBATCH") else _NEAR_DIRECTIVE.fullmatch(row)
        if found and _is_meant_as_directive(script, found):
            indented = found[1].lstrip() == "#SBATCH"
            why = "is indented" if indented else f"starts with {found[1].strip()}"
            message = f"sbatch ignores this line, since it {why}"
            edits = rewrite(script, line, "#SBATCH" + row[found.end(1) :])
            yield Fault(line, message, "start the line with #SBATCH", edits=edits)


@rule("error", repairs=True)
def missing_shebang(script: Script) -> Faults:
    """The first line of a script with directives is not `#!` and an interpreter. sbatch refuses it.

    Bad:
        # Trains the model.
        #!/bin/bash
        #SBATCH --time=10
    Good:
        #!/bin/bash
        # Trains the model.
        #SBATCH --time=10
    """
    if script.source.startswith("#!") or not script.directives.words:
        return
    header = enumerate(script.rows[: min(script.directives.words)], 1)
    near = ((line, found) for line, row in header if (found := _NEAR_SHEBANG.fullmatch(row)))
    line, found = next(near, (0, None))
    shebang = f"#!{found[1]}" if found else "#!/bin/bash"
    edits = rewrite(script, 1, shebang if line == 1 else f"{shebang}\n{script.rows[0]}")
    edits += rewrite(script, line, None) if line > 1 else ()
    message = "sbatch refuses a script that does not start with #!"
    yield Fault(1, message, f"make {shebang} the very first line", edits=edits)


def _malformed(script: Script, line: int, flag: Flag) -> Fault | None:
    def fault(message: str, old: str, new: str) -> Fault:
        edits = substitute(script, line, rf"(?<!\S){re.escape(old)}(?![\w-])", new)
        return Fault(line, message, f"write {new}", edits=edits)

    key, equals, _ = flag.word.partition("=")
    if key.lstrip("-") in LONG_NAMES and not key.startswith("--") and (flag.spelt or equals):
        return fault(f"{key} needs two dashes", key, f"--{key.lstrip('-')}")
    if not flag.spelt:
        fix = 'put a value with spaces in "quotes", and # before a remark'
        return Fault(line, f"sbatch refuses the word {flag.word!r}, which is no option", fix)
    if flag.name in SBATCH.valued and flag.value is None:
        return Fault(line, f"{flag.spelt} has no value", "give it one, or remove it")
    if flag.name in SBATCH.switches and flag.value is not None and flag.name not in OPTIONAL:
        return fault(f"{flag.spelt} takes no value", flag.word, flag.spelt)._replace(safe=False)
    if flag.name and flag.word.startswith(f"{flag.spelt}=") and len(flag.spelt) == 2:
        found = fault(f"{flag.spelt} takes the = as a part of its value", key, f"--{flag.name}")
        return found._replace(level="info" if flag.name in (*COSMETIC, "output", "error") else None)
    return None


@rule("error", repairs=True)
def malformed_directive(script: Script) -> Faults:
    """A directive has a space beside `=`, a stray word, an open quote, a missing value or the wrong
    number of dashes. sbatch refuses the job, or takes the next word for the value.

    Bad:
        #SBATCH --time = 12:00:00
    Good:
        #SBATCH --time=12:00:00
    """
    for line, words in script.directives.words.items():
        row = script.rows[line - 1]
        spaced = re.search(r"(?<!\S)(--[\w-]+)(?:\s+=\s*|=\s+)(?=[^\s#-])", row[:1000])
        if has_open_quote(row):
            yield Fault(line, "a quote is not closed", "close it, or remove it")
        elif spaced and any(word.text.rstrip("=") == spaced[1] for word in words):
            edits = rewrite(script, line, row.replace(spaced[0], f"{spaced[1]}=", 1))
            message = f"sbatch does not allow a space beside the = of {spaced[1]}"
            # In `--job-name =a`, sbatch merely takes the = as a part of the name.
            harmless = spaced[0].endswith("=") and SBATCH.resolve(spaced[1][2:]) in COSMETIC
            yield Fault(line, message, "remove the space", "info" if harmless else None, edits)
        else:
            faults = (_malformed(script, line, flag) for flag in _flags(words, script))
            yield from islice(filter(None, faults), 1)


def _unknown(script: Script, line: int, spelt: str) -> Fault:
    release, name = script.cluster.release, spelt.lstrip("-")
    message = f"sbatch has no option {spelt}"
    if name in (*SRUN_ONLY, *SRUN_SWITCHES):
        return Fault(line, f"{spelt} is an option of srun, not of sbatch", "give it to srun")
    if name in _REMOVED or (name in LONG_NAMES and release):
        which = f"Slurm {release[0]}.{release[1]:02}" if release else "Slurm no longer"
        return Fault(line, f"{which} {'lacks' if release else 'has'} {spelt}", "remove it")
    tidied = name.lower().replace("_", "-")
    same = [each for each in LONG_NAMES if each.replace("-", "") == tidied.replace("-", "")]
    certain = _RENAMED.get(name) or next(iter(same), None)
    fitting = meanings(name, release) if spelt.startswith("--") else []
    alike = [each for each in LONG_NAMES if each[0] == tidied[:1]]
    close = get_close_matches(tidied, fitting or alike, 1, 0 if fitting else 0.8)
    if meant := certain or _MEANT.get(tidied) or next(iter(close), None):
        if fitting:
            message = f"{spelt} is short for several options of sbatch"
        edits = substitute(script, line, rf"(?<!\S){re.escape(spelt)}(?![\w-])", f"--{meant}")
        return Fault(line, message, f"write --{meant}", edits=edits, safe=bool(certain))
    if spelt.startswith("--") and script.cluster.local_options is None:
        fix = "remove it, unless `sbatch --help` on your cluster lists it"
        return Fault(line, f"{message}, unless a plugin of the site adds it", fix, "info")
    return Fault(line, message, "remove it; `sbatch --help` lists the options")


@rule("error", repairs=True)
def unknown_option(script: Script) -> Faults:
    """sbatch has no such option: it is misspelt, removed, ambiguous or srun's. A site's plugins may
    add options, so away from the cluster a name like no other is only information.

    Bad:
        #SBATCH --cpus_per_task=8
    Good:
        #SBATCH --cpus-per-task=8
    """
    local = script.cluster.local_options
    added = set(PLUGIN_OPTIONS if local is None else local)
    for line, words in script.directives.words.items():
        for flag in _flags(words, script):
            plain = re.fullmatch(r"-[-\w]+", flag.spelt)
            if plain and not flag.name and flag.spelt[2:] not in added:
                yield _unknown(script, line, flag.spelt)
