"""`hpcfit check --add-env`: add the `hpcfit env` line to a hand-written script.

That line gives the script the environment that hpcfit's own scripts have.
"""

import re

from hpcfit.check.edits import apply, rewrite
from hpcfit.check.sbatch.calls import Call
from hpcfit.check.sbatch.reading import Cluster, Script, read_script
from hpcfit.core.errors import InputError

ENV_LINE = 'eval "$(hpcfit env)"'
# With one of these directives, the batch script itself runs inside a container.
_CONTAINER_OPTIONS = ("container", "container-image", "container-name", "environment")
_OLD_PYTHON = re.compile(r"(?:^|/)python[/-]?(2(?:\.\d)?|3\.\d)(?:$|[./-])", re.IGNORECASE)


def _first_launch(script: Script) -> Call | None:
    """Return the first launch that runs after the same setup commands as the main program."""
    started = [call for call in script.others if call.context.step or call.context.elsewhere]
    programs = [
        t.call for t in script.trainings if "setup.py" not in (w.text for w in t.call.words)
    ]
    evident = [training.call for training in script.trainings if training.says_training]
    unknown = [call for call in script.others if call.is_script] or script.others
    candidates = evident or (programs or started or unknown)[-1:]
    if not candidates:
        return None
    launches = {id(call) for call in (*started, *programs, candidates[0])}
    return next(
        call
        for call in script.calls
        if id(call) in launches and call.setups == candidates[0].setups
    )


def with_env_line(source: str, cluster: Cluster) -> str:
    """Return the script with ENV_LINE after its setup and before its first launch.

    A script that already runs `hpcfit env` or exports HPCFIT_WORKERS is returned unchanged.
    """
    script = read_script(source, cluster)
    if any(call.is_hpcfit_env or "HPCFIT_WORKERS" in call.env for call in script.calls):
        return source
    if option := script.request.options.get(*_CONTAINER_OPTIONS):
        why = f"--{option.name} runs the whole script in a container, and the line belongs outside"
        fix = f"move --{option.name} and the container's other options to srun, and try again"
        raise InputError(f"the line was not added: {why}", fix)
    launch = _first_launch(script)
    if not launch or not launch.entry:
        why = script.unread or "no launch was found in it"
        if launch:
            why = f"its setup and its launch are one statement, at line {launch.line}"
        fix = f"write {ENV_LINE} yourself, after the setup and before the first launch"
        raise InputError(f"the line was not added: {why}", fix)
    # Insert above the launch's comments, because one of them may silence a finding on the launch.
    comments = {comment.line for comment in script.outline.comments}
    line = launch.entry
    while line - 1 in comments and script.rows[line - 2].lstrip()[:1] == "#":
        if line - 1 == 1 or line - 1 in script.directives.words:
            break
        line -= 1
    row = script.rows[launch.entry - 1]
    indent = row[: len(row) - len(row.lstrip())]
    return apply(source, [rewrite(script, line, f"{indent}{ENV_LINE}\n{script.rows[line - 1]}")])


def old_python(source: str, cluster: Cluster) -> str | None:
    """Return the release of a training's Python, if the script shows it to be older than 3.10."""
    script = read_script(source, cluster)
    trainings = {id(training.call) for training in script.main_trainings}
    module = ""
    for call in script.calls:
        if call.name in ("module", "ml"):
            names = [word.text for word in call.words if word.text.lower().startswith("python")]
            unloads = any(word.text in ("purge", "unload", "rm") for word in call.words)
            module = "" if unloads else names[-1] if names else module
        elif id(call) in trainings:
            # Conda, uv and containers bring their own Python, whatever module is loaded.
            own = call.context.container or re.search(r"conda|mamba|\buv\b|pixi", source)
            named = own or re.search(r"/|python\d\.", call.words[0].text)
            if found := _OLD_PYTHON.search(call.words[0].text if named or not module else module):
                return found[1]
    return None
