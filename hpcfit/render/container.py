"""Builds the arguments that run a job's command in its container."""

import shutil

from hpcfit.core.errors import InputError
from hpcfit.model.containers import APPTAINER, RUNTIMES, SINGULARITY, ContainerRuntime
from hpcfit.model.plan import Plan
from hpcfit.model.words import Variable, Word, as_path, split, variables_in
from hpcfit.render.quoting import quote, shell_path, shell_word


def container_runtime(plan: Plan) -> ContainerRuntime | None:
    """Return the job's container runtime, or None if the job has no container."""
    if plan.job.container is None:
        return None
    if name := plan.job.container_runtime or plan.node.site.container_runtime:
        return RUNTIMES[name]
    only_old = shutil.which(SINGULARITY.name) and not shutil.which(APPTAINER.name)
    return SINGULARITY if only_old else APPTAINER


def setup_lines(plan: Plan) -> list[str]:
    site = plan.node.site
    return [*site.setup, *(site.container_setup if _sites_own(plan) else ()), *plan.job.setup]


def _sites_own(plan: Plan) -> bool:
    """Return whether the site's container options and setup apply to the job's runtime.

    They are written for the site's own runtime, and a job may choose another.
    """
    own, chosen = (
        RUNTIMES[plan.node.site.container_runtime or APPTAINER.name],
        container_runtime(plan),
    )
    return chosen is not None and (chosen == own or not (chosen.in_srun or own.in_srun))


def options(plan: Plan) -> list[Word]:
    items = (
        *(plan.node.site.container_options if _sites_own(plan) else ()),
        *plan.job.container_options,
    )
    return [word for item in items for word in split(item).words]


def binds(plan: Plan) -> list[str]:
    return [*plan.node.site.container_binds, *plan.job.container_binds]


def srun_words(plan: Plan, runtime: ContainerRuntime) -> list[str]:
    """Return the srun options for a container runtime that is part of srun.

    Such a runtime runs the whole task in the container, including its staging and its monitor.
    """
    job, site = plan.job, plan.node.site
    offered = {
        "container_binds": runtime.mounts_option,
        "container_entrypoint": runtime.entrypoint_option,
    }
    for key in (key for key, option in offered.items() if getattr(job, key) and not option):
        cause = f"the {runtime.name} runtime takes this from the container's own file"
        raise InputError(cause, "set it there", key=key, where=job.origin(key))
    image = str(job.container)
    # These runtimes also accept an image name, which must not be turned into a path.
    is_file = image.startswith((".", "~")) or image.endswith(
        (".sqsh", ".sqfs", ".squashfs", ".toml")
    )
    words = [
        f"{runtime.image_option}={shell_path(image) if is_file else shell_word(as_path(image))}"
    ]
    if runtime.mounts_option:
        scratch = site.scratch if plan.preload.mode == "disk" else None
        own = [
            '"$PWD"',
            '"$hpcfit_output"',
            *map(shell_path, filter(None, (job.data.path, scratch))),
        ]
        mounts = [f"{path}:{path}" for path in own]
        mounts += [
            shell_path(each) + ("" if ":" in each else f":{shell_path(each)}")
            for each in binds(plan)
        ]
        words.append(f"{runtime.mounts_option}={','.join(mounts)}")
    if job.container_entrypoint:
        words.append(runtime.entrypoint_option)
    if runtime.workdir_option:
        words.append(f'{runtime.workdir_option}="$PWD"')
    return [*words, *map(shell_word, options(plan))]


def own_variables(plan: Plan) -> tuple[list[Word], list[str]]:
    """Set the job's `env` again inside the container, where the image's variables override it.

    Return the arguments for `env`, and a command prefix for the variables that extend the image's
    own values.
    """
    plain: list[Word] = []
    extending = []
    for name, word in plan.invocation.env.items():
        if name in (each.name for each in variables_in(word)):
            extending.append(f"{name}={shell_word(word, required=False)}")
        else:
            plain.append((f"{name}=", Variable(name)))
    script = quote(f'export {" ".join(extending)}; exec "$@"')
    return plain, ["sh", "-c", script, "sh"] if extending else []
