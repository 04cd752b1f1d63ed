"""Scripts that are broken, huge or built to blow up end in a result all the same."""

import random
import re
from contextlib import suppress
from pathlib import Path

import pytest

from hpcfit.check.env_line import with_env_line
from hpcfit.check.findings import check_source
from hpcfit.check.fixes import fixed
from hpcfit.check.rules import RULES
from hpcfit.check.sbatch.reading import Cluster
from hpcfit.core.errors import InputError
from hpcfit.model.node import Node

pytestmark = pytest.mark.timeout(60)

HEADER = "#!/bin/bash\n#SBATCH -c 4 --mem=1G --mem-per-cpu=1G\n"
BLOW_UPS = {
    "recursion": "f() { f; f; f; }; f",
    "fork bomb": ":(){ :|:& };:",
    "calls that double": "f0() { :; }\n"
    + "".join(f"f{n + 1}() {{ f{n}; f{n}; }}\n" for n in range(40))
    + "f40",
    "eval of itself": "x='eval $x; eval $x; eval $x; eval $x'; eval $x",
    "a script that runs itself": "echo 'bash a; bash a; bash a; bash a' >a; bash a",
    "endless loop": "while true; do ((n++)); done",
    "long loop": "for i in {1..999999999} $(seq 99999999999999); do python t.py; done",
    "nested loops": "for i in {1..60}; do " * 9 + "python t.py; " + "done; " * 9,
    "nested unknown loops": "while read x; do " * 40 + "python t.py; " + "done; " * 40,
    "a string that doubles": "x=ab\n" + "x=$x$x\n" * 200,
    "an array that doubles": "x=(a)\n" + 'x+=("${x[@]}")\n' * 200,
    "a file that doubles": "x=a\n" + "x=$(echo $x $x)\necho $x >>f\n" * 200,
    "a number that squares": "x=9\n" + "x=$((x ** x << x))\n" * 200,
    "nested substitutions": "echo " + "$(" * 5000 + ")" * 5000,
    "ambiguous parentheses": "echo " + "$((a) " * 60 + ")" * 60,
    "ambiguous nesting": "echo " + "$(( " * 60 + "a) )" * 60,
    "nested subshells": "( " * 9000 + "a" + " )" * 9000,
    "nested arithmetic": "echo $((" + "(" * 9000 + "1" + ")" * 9000 + "))",
    "nested wrappers": "env nohup " * 20000 + "python t.py",
    "long chain": "a && " * 15000 + "b",
    "long number": "python t.py --workers " + "9" * 9000 + " $((" + "9" * 9000 + "))",
    "unmatched keywords": "if then do ( ; { " * 4000,
    "open here-documents": "cat <<A " * 9000 + "\n" + "x\n" * 9000,
    "glob that backtracks": "x=" + "a" * 90 + "; echo ${x##" + "*a" * 40 + "b}",
    "long directives": "#SBATCH " + '"\\' * 400_000,
}


@pytest.mark.parametrize("name", BLOW_UPS)
def test_directives_are_checked_whatever_follows(name):
    first, *rest = check_source(HEADER + BLOW_UPS[name] + "\n", Cluster()).findings
    assert first.code == "conflicting-memory-options"
    unread = {"bash-syntax-error", "commands-not-checked", "malformed-directive"}
    assert {finding.code for finding in rest} <= unread


@pytest.mark.parametrize("name", ["gres", "gpus", "dependency", "array", "mail-type", "hint"])
@pytest.mark.parametrize("piece", ["1", "1,", "a", "a,", "gpu:1,", "gpu:a1,", "1-2,", "afterok:1"])
def test_values_that_could_backtrack(name, piece):
    source = f"#!/bin/bash\n#SBATCH --{name}={piece * (190 // len(piece))}!,,\n"
    assert [finding.code for finding in check_source(source, Cluster()).findings] == [
        "invalid-value"
    ]


@pytest.mark.parametrize("rest", ["echo 'open", "if true; then", "fi", "echo $(", "a | | b"])
def test_broken_bash_gets_no_verdict_on_its_commands(rest):
    findings = check_source(f"{HEADER}python t.py &\n#SBATCH -t 1\n{rest}\n", Cluster()).findings
    assert [(finding.line, finding.code) for finding in findings] == [
        (2, "conflicting-memory-options"),
        (4, "directive-after-command"),
        (5, "bash-syntax-error"),
    ]


SEEDS = [example for rule in RULES for example in rule.examples]
SEEDS += (Path(__file__).parent / "scripts.txt").read_text().split("\n=====\n")
PIECES = [
    *"'\"`\\$(){}[]<>|&;#=:,-/*!@%\n\t\r 019é²–“”\xa0\ue000\ue105",
    *re.findall(
        r"\S+",
        """$( $(( )) ${ <<EOF <<< [[ ]] ;; && || if then fi for in do done case esac function while
        srun env ssh bash -c eval exec source export local unset set shift trap read let declare
        apptainer torchrun accelerate launch python -m dd head sleep timeout uv run -- -N -n 0 -1
        $@ "$@" ${@:2} ${a[@]} $SLURM_NODEID $SLURM_GPUS #SBATCH --gpus=0 --nodes=0 --nnodes=0""",
    ),
]


def mutated(chance):
    tokens = re.findall(r"\w+|\W", chance.choice(SEEDS))
    for _ in range(chance.randint(1, 5)):
        start = chance.randrange(len(tokens) + 1)
        piece = chance.choice(PIECES)
        new = chance.choice(["", piece, f" {piece} ", f"\n{piece}\n", f"\n{piece} "])
        tokens[start : start + chance.choice([0, 0, 1, 1, 3, 12])] = [new]
    return "".join(tokens)


@pytest.mark.parametrize("seed", range(3))
def test_fuzzing(seed):
    chance, node = random.Random(seed), Node.load("tamia")
    for _ in range(200):
        source = mutated(chance)
        cluster = Cluster(chance.choice([node, None]), chance.choice([(22, 5), (26, 5), None]))
        for finding in check_source(source, cluster).findings:
            assert 1 <= finding.line <= source.count("\n") + 1, source
        once = fixed(source, cluster)
        assert fixed(once, cluster) == once, source
        with suppress(InputError):
            assert with_env_line(once, cluster).count("hpcfit env") <= 1, source
