import pytest

from hpcfit import InputError
from hpcfit.model.command import Variable, program, split


def test_a_string_splits_like_a_shell_and_only_variables_expand():
    words = split(r"""a.py 'x $A' "y $A/${B}z" \$A $(ls) `ls` * '' "q\"" a\ b #c $1""")
    assert words == (
        ("a.py",),
        ("x $A",),
        ("y ", Variable("A"), "/", Variable("B"), "z"),
        ("$A",),
        ("$(ls)",),
        ("`ls`",),
        ("*",),
        ("",),
        ('q"',),
        ("a b",),
        ("#c",),
        ("$1",),
    )


def test_a_list_is_literal():
    assert split(["a.py", "$A 'b'"]) == (("a.py",), ("$A 'b'",))


@pytest.mark.parametrize(
    ("command", "kind", "first"),
    [
        ("train.py --x", "script", "train.py"),
        ("python -u train.py", "script", "train.py"),
        ("/env/bin/python3.12 -m pkg.train", "module", "pkg.train"),
        ("python -X dev train.py", "python", "-X"),
        ("nnUNetv2_train 3", "executable", "nnUNetv2_train"),
    ],
)
def test_kinds_of_command(command, kind, first):
    assert (program(command).kind, program(command).words[0]) == (kind, (first,))


@pytest.mark.parametrize(
    ("command", "fix"),
    [
        ("/env/bin/torchrun a.py", "hpcfit starts torchrun"),
        ("python -u -m torch.distributed.run a.py", "hpcfit starts torchrun"),
        ("srun python a.py", "launcher: srun"),
        ("accelerate launch a.py", "run under torchrun"),
        ("uv run a.py", "python: uv run python"),
        ("A=1 a.py", "env:"),
        ("python ''", "names no script"),
        (["a.py --fold 1"], "do not quote the whole command"),
        ("a.py 'b", "close the quote"),
    ],
)
def test_refused_commands_say_how_to_write_them(command, fix):
    with pytest.raises(InputError, match=fix):
        program(command)
