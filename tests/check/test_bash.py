"""Following a script gives the arguments that bash gives."""

import subprocess

import pytest
from check.linting import codes

from hpcfit.check.bash.text import MARKER
from hpcfit.check.sbatch.reading import Cluster, read_script

SNIPPETS = [
    "a=1 b=2\nc=3\nshow $a/$b/c --x=$a:$b/$c.txt",
    "echo a | cat | cat >/dev/null\nexport x=1\nshow $x",
    """a='x  y'; show $a "$a" '$a' \\$a "\\$a" a\\ b "" "it's" $'q' "a\\b" x#y""",
    "show a\\\nb \\\n  c `# note` \\\n  d # e",
    'a=(1 "2 3"\n # note\n 4); a+=(5); show "${a[@]}" ${a[@]} ${#a[@]} ${a[1]} "${a[*]}" $a',
    'a=(w x y z); i=1; show "${a[@]:1:2}" ${a[i + 1]} ${a[$i]} ${a[-1]}',
    'e=; unset u; s=v; show "${e:-a}" "${e-b}" ${u-c} ${s:+d} "${e:+f}" ${u:=g} $u ${e:-$((2*3))}',
    "g=h100:4; p=/a/b.c.d; show ${g##*:} ${g%:*} ${p%%.*} ${p#*/} ${p/b/x} ${p//./_}",
    "n=7; show $((n / 2)) $((-n / 2)) $((n % 4 + 2 ** 3 * (1 + 1))) $((n > 3 ? 1 : 2)) $[n - 1]",
    "n=1; ((n += 4)); let n++ 'm = n * 2'; declare -i k=m+1; show $n $m $k $((10#08))",
    "show $(expr 3 \\* 4) `echo 9 / 2 | bc` $(seq 2 4) $(seq 3 | wc -l) $(seq 5 9 | head -n 1)",
    "show {1..3} x{a,b}y {}",
    'f() { local a=$1; shift; show $a "$@" $#; }; a=0; f 1 "2 3" 4; show $a',
    'function g { "${@:2}"; }\nfunction h()\n{\n echo 5\n}\ng x show $(h)',
    "f() { show a; return; show b; }; f; show c; exit; show d",
    "for i in 1 2 3 4; do [ $i = 2 ] && continue; [[ $i -gt 3 ]] && break; show $i; done",
    "for ((i = 0; i < 3; i++)); do ((i == 1)) && continue; show $i; done",
    "for ((i = 0; i < 2; i++)) do show $i; done; n=0; while ((n < 2)); do show $((n++)); done",
    "n=2; until [ $n -eq 0 ]\ndo\n n=$((n - 1))\n show $n\ndone >&1",
    "a=xy; if [[ $a == z* || -z $a ]]; then :; elif ! test $a != xy; then show 2; else show 3; fi",
    "case b in a) show 1 ;; (c | b)\n show 2\n ;;\n *) show 3\nesac",
    "a=1; (a=2); { a=$a$a; }; a=3 true; time show $a",
    """a=1; export b=2; bash -c "show $a \\$b "'$0 "$@"' x 'y z'""",
    """c="show 'a b'"; eval $c; $c""",
    "a=1; bash <<EOF\nb=2\nshow $a \\$b\nEOF\nbash <<-'EOF'\n\tc=3; show $c\n\tEOF",
    'c=$(cat <<EOF\nshow a \\\n b\nEOF\n); $c; read -r -d "" d <<EOF\nshow c\nEOF\n$d',
    "set -- a b; show $2 2>/dev/null c; env -u X A=1 nohup bash -c 'show $A' 2>/dev/null",
    "if ((1)) then { for i in 1; do show $i; done } fi",
    "show a &&\n show b |\n cat",
]


@pytest.mark.parametrize("snippet", SNIPPETS)
def test_arguments_are_those_of_bash(snippet, tmp_path, monkeypatch):
    (tmp_path / "show").write_text('#!/bin/sh\nprintf "<%s>" "$@"; echo\n')
    (tmp_path / "bc").write_text("#!/bin/sh\necho $(($(cat)))\n")
    for name in ("show", "bc"):
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    real = subprocess.run(["bash", "-c", snippet], capture_output=True, text=True).stdout
    calls = [
        call
        for call in read_script(f"#SBATCH -c 2\n{snippet}", Cluster()).calls
        if call.name == "show"
    ]
    assert real
    assert ["".join(f"<{word.text}>" for word in call.words[1:]) for call in calls] == (
        real.splitlines()
    )


@pytest.mark.parametrize(
    "setting",
    [
        "n=$FROM_OUTSIDE",
        "n=$(cat count)",
        "n=1; [ -f big ] && n=2",
        "n=1; while read row; do n=$((n + 1)); done <list",
        "n=1; for file in *.tar; do n=2; done",
        "n=1; read n",
        'n=1; case "$1" in big) n=2 ;; esac',
        "n=1; f() { [ -f x ] && return; n=2; }; f",
        "n=1; for i in 1 2; do [ -f x ] && break; n=2; done",
        "n=2; f() { n=1; [ -f x ] && return; n=2; }; f",
        "source site.sh; n=${N:-1}",
        "sizes=(1 2); n=${sizes[$SLURM_ARRAY_TASK_ID]}",
        "declare -A sizes=([a]=1); n=${sizes[a]}",
        "n=$((1 / 0))",
    ],
)
def test_what_cannot_be_known_is_not_guessed(setting):
    call = read_script(f"#SBATCH -c 2\n{setting}\nshow $n\n", Cluster()).calls[-1]
    assert MARKER.fullmatch(call.words[1].text)


@pytest.mark.parametrize(
    "body",
    [
        "python t.py",
        "python t.py\necho done",
        "python t.py\nexit",
        "python t.py\nexit 0",
        "python t.py || exit 1\ndate",
        "python t.py && echo done",
        "python t.py | cat",
        "python t.py | cat || exit 1",
        "echo y | python t.py",
        "set -euo pipefail\npython t.py | cat\ndate",
        "set -o errexit\npython t.py\ndate",
        "set -e\nset +e\npython t.py\ndate",
        "set -o pipefail\npython t.py | cat",
        "set -o pipefail\npython t.py | cat\ndate",
        "if ! python t.py; then exit 1; fi\ndate",
        "if [ -d . ]; then python t.py; else date; fi",
        "exec python t.py\ndate",
        "main() { set -e; python t.py; date; }\nmain\ndate",
        "main() { python t.py; date; }\nmain",
        "set -e\nbash -c 'python t.py; date'",
        "bash -ec 'python t.py; date'",
        "bash -o pipefail -c 'python t.py | cat'",
        "trap date EXIT\npython t.py",
        "trap 'exit 1' ERR\npython t.py\ndate",
    ],
)
def test_a_failure_is_called_hidden_when_bash_hides_it(body, tmp_path, monkeypatch):
    (tmp_path / "python").write_text("#!/bin/sh\nexit 3\n")
    (tmp_path / "python").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    hidden = subprocess.run(["bash", "-c", body], capture_output=True).returncode == 0
    assert codes(f"#!/bin/bash\n#SBATCH -c 2\n{body}\n") == ["failure-hidden"] * hidden
