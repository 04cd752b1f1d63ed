"""The options of sbatch and srun, as Slurm 22.05, 24.11 and 26.05 have them."""

from hpcfit.check.bash.options import grammar

Release = tuple[int, int]

_VALUED = """
    A/account acctg-freq B/extra-node-info autocomplete bb bbf b/begin D/chdir cluster-constraint
    M/cluster/clusters comment C/constraint container container-id container-type context
    S/core-spec cores-per-socket cpu-freq cpus-per-gpu c/cpus-per-task deadline delay-boot
    d/dependency m/distribution e/error x/exclude export extra gid gpu-bind gpu-freq G/gpus
    gpus-per-node gpus-per-socket gpus-per-task gres gres-flags hint i/input J/job-name L/licenses
    mail-type mail-user mcs-label mem mem-bind mem-per-cpu mem-per-gpu mem-update mincpus network
    F/nodefile w/nodelist N/nodes n/ntasks ntasks-per-core ntasks-per-gpu ntasks-per-socket
    tasks-per-node/ntasks-per-node ntasks-per-tres open-mode o/output p/partition power prefer
    priority profile q/qos reservation resources segment signal sockets-per-node switches
    thread-spec threads-per-core t/time time-min tmp tres-bind tres-per-task uid wckey
"""
# These options take a value only after `=`.
OPTIONAL = "exclusive get-user-env nice no-kill oom-kill-step propagate requeue resv-ports".split()
_SWITCHES = f"""
    {" ".join(OPTIONAL)} consolidate-segments contiguous external h/help H/hold k/no-kill
    O/overcommit s/oversubscribe Q/quiet reboot spread-job spread-segments stepmgr test-only usage
    use-min-nodes v/verbose V/version
"""
SRUN_ONLY = "cpu-bind epilog het-group jobid mpi prolog task-epilog task-prolog".split()
SRUN_SWITCHES = "exact kill-on-bad-exit label multi-prog overlap pty unbuffered".split()
# These options come from widespread plugins: pyxis, Shifter and those of the Alps cluster.
PLUGIN_OPTIONS = """
    container-env container-image container-mounts container-name container-save container-workdir
    environment image module uenv view volume
""".split()

SBATCH = grammar(
    f"{_VALUED} a/array batch export-file kill-on-invalid-dep wait-all-nodes wrap",
    f"{_SWITCHES} ignore-pbs no-requeue parsable W/wait",
)
SRUN = grammar(
    f"{_VALUED} r/relative T/threads W/wait slurmd-debug {' '.join(SRUN_ONLY + PLUGIN_OPTIONS)}",
    f"{_SWITCHES} {' '.join(SRUN_SWITCHES)}",
)
# The job runs the same whatever value these options have.
COSMETIC = ("job-name", "comment", "mail-user")

# _NOT_YET has the last release known to lack an option, and _GONE the first that dropped it.
_NOT_YET = {
    name: release
    for release, names in {
        (22, 5): "autocomplete container-id extra oom-kill-step resv-ports segment stepmgr "
        "tres-bind tres-per-task",
        (24, 11): "consolidate-segments container-type external mem-update resources "
        "spread-segments",
    }.items()
    for name in names.split()
}
_GONE = {"power": (24, 11)}
LONG_NAMES = sorted(
    name for name in (*SBATCH.valued, *SBATCH.switches, *SBATCH.aliases) if len(name) > 1
)


def meanings(spelt: str, release: Release | None) -> list[str]:
    """Return the long options of sbatch that a name or an abbreviation may stand for."""
    names = [name for name in LONG_NAMES if name.startswith(spelt)]
    if release:
        names = [
            name
            for name in names
            if _NOT_YET.get(name, (0, 0)) < release < _GONE.get(name, (99, 0))
        ]
    if spelt in names:
        return [spelt]
    # If the release is unknown, accept an abbreviation that only a newer option made ambiguous.
    return names if release else [name for name in names if name not in _NOT_YET] or names
