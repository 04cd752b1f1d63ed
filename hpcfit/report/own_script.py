"""The report's remedies for a script of the user's own.

Such a script has no placeholders, and its own directives ask for its resources.
"""

from hpcfit.core.notes import Note
from hpcfit.core.units import parse_time, slurm_time
from hpcfit.records.variables import FOR_PLACEHOLDERS
from hpcfit.report.advice import Advice

_WORDS = FOR_PLACEHOLDERS | {
    "`memory`": "`--mem`",
    " in `setup`, or use --python": " in the script",
    "use --launcher none": "start it once on each node, with no launcher",
    " in `env`": " in the script",
    "`sbatch: {exclude: ": "`#SBATCH --exclude=",
    "}`, which is Slurm's --exclude": "`",
    "with --requeue,": "with `hpcfit submit --requeue`,",
    " With --requeue, it": " Started by `hpcfit submit --requeue`, it",
    "Preload the data onto the node,": "Give `hpcfit env` the data with --data,",
}
# `hpcfit env` cannot honour these job keys, so the advice names a directive in their place.
_DIRECTIVES = {
    "memory": "Write `#SBATCH --mem={}`.",
    "time": "Write `#SBATCH --time={}`.",
    "cores_per_process": "Lower --cpus-per-task to {} cores for each rank.",
    "# processes_per_gpu": "",
}


def reworded(text: str) -> str:
    for generated, own in _WORDS.items():
        text = text.replace(generated, own)
    return text


def own_advice(advice: Advice, *, local: bool) -> Advice:
    sentences, lines = [reworded(advice.message)], []
    for line in advice.lines:
        key, _, value = line.partition(": ")
        if key not in _DIRECTIVES:
            lines.append(line)
        elif not local:
            value = slurm_time(parse_time(value)) if key == "time" else value
            sentences.append(_DIRECTIVES[key].format(value))
    return Advice(" ".join(filter(None, sentences)), tuple(lines))


def own_note(note: Note) -> Note:
    """Reword a note for the user's own script, unless it quotes the job's own output."""
    quoted = note.code in ("job-warning", "python-crashed")
    return note if quoted else note._replace(message=reworded(note.message))
