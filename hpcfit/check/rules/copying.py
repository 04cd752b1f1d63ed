"""Rules for what editors, web pages and templates leave behind in a script."""

import re

from hpcfit.check.bash.text import UNKNOWN
from hpcfit.check.bash.words import Literal, plain
from hpcfit.check.edits import rewrite
from hpcfit.check.rules.advice import is_harmless
from hpcfit.check.rules.rule import Fault, Faults, rule
from hpcfit.check.sbatch.directives import arguments, options_in
from hpcfit.check.sbatch.reading import Script
from hpcfit.check.source import BOM
from hpcfit.core.words import count

_DASHES = "\u2010-\u2015\u2212"
_SPACES = "\xa0\u2000-\u200a\u202f\u3000"
_INVISIBLE = "\xad\u200b-\u200d\u2060\ufeff"
_SUSPECT = re.compile(f"[{_DASHES}{_SPACES}{_INVISIBLE}‘“”„]")
_PASTED = re.compile(
    r"""(?P<kept>"[^"]*"|'[^']*'|(?<![^ \t])#(?!SBATCH).*)"""
    rf"|(?P<space>[{_SPACES}])"
    # Joiners are legitimate inside emoji and some languages' words, so match only next to ASCII.
    rf"|(?P<invisible>(?<![^ -~])[{_INVISIBLE}]|[{_INVISIBLE}](?![^ -~]))"
    r"|(?P<quote>[“”„][^“”\"]*[“”\"]|‘[^’']*’)"
    rf"|(?<!\S)(?P<dash>[-{_DASHES}]{{1,3}})(?P<name>[A-Za-z][-\w{_DASHES}]*)"
)
_NAMES = {"space": "a no-break space", "invisible": "an invisible character"}
_PLACEHOLDER = re.compile(
    r"<[^<>]+>|\{\{.*?\}\}|(?<![$\w])\{[A-Za-z_]\w*\}|\?\?\?+|/path/to/"
    r"|(?<![A-Za-z])(?:(?i:your)[_-][\w-]+|X{3,}|x{4,}|TODO|FIXME|CHANGE_?ME)(?![A-Za-z])"
)


@rule("error", repairs=True)
def byte_order_mark(script: Script) -> Faults:
    """The file starts with a byte order mark, or is UTF-16, as some Windows editors save it. sbatch
    does not find the `#!`, and refuses it.

    Bad:
        \\ufeff#!/bin/bash
        #SBATCH --time=10
    Good:
        #!/bin/bash
        #SBATCH --time=10
    """
    if script.source.startswith(BOM):
        message = "sbatch refuses a file that has a byte order mark (BOM), or is UTF-16"
        edits = rewrite(script, 1, script.rows[0].lstrip(BOM))
        yield Fault(1, message, "save it as UTF-8 without a BOM", edits=edits)


@rule("error", repairs=True)
def crlf_line_endings(script: Script) -> Faults:
    """The file has Windows line ends, which sbatch refuses, or those of the old Mac OS.

    Bad:
        #SBATCH --time=10\\r
    Good:
        #SBATCH --time=10
    """
    lines = [line for line, row in enumerate(script.rows[:-1], 1) if row.endswith("\r")]
    if lines:
        having = count(len(lines), "line")
        message = f"sbatch refuses Windows line ends (CRLF), and this file has them on {having}"
        changes = (
            rewrite(script, line, row.rstrip("\r")) for line, row in enumerate(script.rows, 1)
        )
        edits = tuple(edit for change in changes for edit in change)
        yield Fault(lines[0], message, r"convert it: sed -i 's/\r*$//' FILE", edits=edits)
    elif "\r" in script.source and not any(script.rows[1:]):
        message = "its lines end in carriage returns alone, so they are all one line"
        edits = rewrite(script, 1, script.rows[0].replace("\r", "\n"))
        yield Fault(1, message, r"convert it: sed -i 's/\r/\n/g' FILE", edits=edits)


def _typed(found: re.Match[str]) -> str:
    """Return the plain characters that the author typed before a word processor replaced them."""
    if found["quote"]:
        mark = "'" if found[0][0] == "‘" else '"'
        return mark + found[0][1:-1] + mark
    if found["dash"]:
        dash = found["dash"]
        if dash.strip("-"):
            dash = "-" if len(dash) == 1 and re.fullmatch(r".\d*", found["name"]) else "--"
        return dash + re.sub(f"[{_DASHES}]", "-", found["name"])
    return found["kept"] or " " * bool(found["space"])


def _suspect_lines(script: Script) -> set[int]:
    """Return the lines with a suspect character outside quotes, comments and printed messages."""
    lines = {line for line in script.directives.words if _SUSPECT.search(script.rows[line - 1])}
    for command in script.outline.commands:
        if command.words and plain(command.words[0]) in ("echo", "printf", ":"):
            continue
        for part in (part for word in command.words for part in word):
            if isinstance(part, Literal) and not part.quoted and _SUSPECT.search(part.text.text):
                lines.add(part.text.line)
    return lines


@rule("error", repairs=True)
def pasted_character(script: Script) -> Faults:
    """A directive or a command has a typographic dash or quote, a no-break space or an invisible
    character, as pasted from a web page or a PDF. They look right, and mean nothing to sbatch or
    bash.

    Bad:
        #SBATCH –-job-name=“first try”
    Good:
        #SBATCH --job-name="first try"
    """
    for line in sorted(_suspect_lines(script)) if not script.source.isascii() else ():
        row = script.rows[line - 1]
        pasted = [found for found in _PASTED.finditer(row) if _typed(found) != found[0]]
        if not pasted:
            continue
        first, typed = pasted[0], _PASTED.sub(_typed, row)
        what = _NAMES.get(
            first.lastgroup or "", f"a typographic {'dash' if first['dash'] else 'quote'}"
        )
        # Outside a directive, a typographic dash before a word may stand for - or --: `tar –xzf`.
        unsure = any(len(each["dash"] or "") == 1 and len(each["name"]) > 1 for each in pasted)
        yield Fault(
            line,
            f"there is {what} at column {first.start() + 1}",
            f"type it again: {typed.strip()}",
            edits=rewrite(script, line, typed),
            safe=line in script.directives.words or not unsure,
        )


@rule("error", repairs=True)
def unfilled_placeholder(script: Script) -> Faults:
    """A template's `<project>`, `{LIMIT}` or `YOUR_ACCOUNT` is still there. sbatch refuses the
    value, and bash takes `<` and `>` for redirections. Only information where the job runs all the
    same.

    Bad:
        #SBATCH --account=<project>
    Good:
        #SBATCH --account=def-curie
    """
    for line, words in script.directives.words.items():
        found = _PLACEHOLDER.search(" ".join(word.text for word in words))
        if found and found[0] in script.rows[line - 1]:
            row = script.rows[line - 1].replace(found[0], UNKNOWN)
            holders = [o for o in options_in(arguments(row, line)) if UNKNOWN in o.value.text]
            yield Fault(
                line,
                f"{found[0]} is a placeholder",
                "write your own value in its place",
                "info" if holders and all(is_harmless(o, UNKNOWN) for o in holders) else None,
                rewrite(script, line, row),
                safe=False,
            )
    for text in script.outline.placeholders:
        row = script.rows[text.line - 1].replace(text.text, UNKNOWN)
        yield Fault(
            text.line,
            f"{text.text} is a placeholder, which bash takes for redirections",
            "write your own value in its place, or remove it",
            edits=rewrite(script, text.line, row),
            safe=False,
        )
