"""The table of hooks: every place where hpcfit patches a library in a training's process.

A hook's adapter is a module of this package. It is loaded when the training imports the library.
"""

import os
from collections.abc import Callable

from hpcfit.core.archives import archive_kind
from hpcfit.records import variables
from hpcfit.records.plan import EXACT_BOOST_PARTS, JobPlan
from hpcfit.runtime import system_limits
from hpcfit.runtime.hooks.hook import Hook, Releases, disabled_names, install_hooks
from hpcfit.runtime.placement.duplicates import could_be_duplicate

# A hook that uses a library's private names, or replaces its work, is off in other releases. A hook
# that only wraps a public function stays on, since jobs would lose work without it.
TORCH = Releases("torch", "2.1", "2.16", version_in="torch.version")
PUBLIC_TORCH = TORCH._replace(version_in=None)
PILLOW = Releases("Pillow", "9.5", "13.0", version_in="PIL")
TORCHVISION = Releases("torchvision", "0.16", "0.29", version_in="torchvision.version")
OPENCV = Releases("OpenCV", "4.5", "5.1", version_in="cv2")
SIMPLEITK = Releases("SimpleITK", "2.3", "2.6", version_in="SimpleITK")
NUMBA = Releases("Numba", "0.68", "0.68")
PYTHON = Releases("Python", "3.10", "3.14")
# For these two, the hooks check the source of each replaced function instead of the version.
BATCHGENERATORSV2 = Releases("batchgeneratorsv2", "0.2", "0.3.6")
ACVL_UTILS = Releases("acvl-utils", "0.2.3", "0.2.6")

_IMAGE, _FILTERS = ("PIL.Image",), ("PIL.ImageFilter",)
_SPATIAL = ("batchgeneratorsv2.transforms.spatial.spatial",)
_AUGMENTERS = tuple(
    f"batchgenerators.dataloading.{kind}_threaded_augmenter"
    for kind in ("nondet_multi", "multi", "single")
)


def _always(plan: JobPlan) -> bool:
    return True


def _times_steps(plan: JobPlan) -> bool:
    return bool(plan.tuning or plan.monitor or plan.requeuing.is_on or plan.boost)


def _records(plan: JobPlan) -> bool:
    return plan.monitor and not plan.tuning


def watches_writes(plan: JobPlan) -> bool:
    """Return whether to watch for packed runs that write the same file.

    A known program keeps its runs apart by itself.
    """
    return plan.runs > 1 and not (plan.program or plan.tuning) and variables.INDEX in os.environ


def _gets_notice(plan: JobPlan) -> bool:
    return variables.ALL_SIGNALLED in os.environ


def _stages_in_another_order(plan: JobPlan) -> bool:
    source = os.environ.get(variables.DATA_SOURCE, "")
    staged = source and os.environ.get(variables.DATA, source) != source
    return bool(staged and (plan.preload == "disk" or archive_kind(source)))


def _surveys(plan: JobPlan) -> bool:
    return plan.monitor and not set(EXACT_BOOST_PARTS) <= set(plan.boost)


def _boosts(part: str) -> Callable[[JobPlan], bool]:
    return lambda plan: part in plan.boost


def _has_store() -> bool:
    has_memory = os.environ.get(variables.CACHE_BYTES, "0") != "0"
    return has_memory and bool(os.environ.get(variables.NODE_DIR))


def _decodes(plan: JobPlan) -> bool:
    return "decode" in plan.boost and _has_store()


def _preprocesses(plan: JobPlan) -> bool:
    return "preprocess" in plan.boost and _has_store()


# fmt: off
LOADER_HOOKS = (
    Hook("torch.loader", ("torch.utils.data.dataloader",), "torch.loader:adapt", TORCH, _always),
    Hook("torchdata.loader", ("torchdata.stateful_dataloader.stateful_dataloader",),
         "torchdata:adapt", Releases("torchdata", "0.11", "0.11"), _always),
    Hook("batchgenerators.loader", _AUGMENTERS,
         "batchgenerators:adapt", Releases("batchgenerators", "0.25", "0.25"), _always),
    Hook("dali.loader", ("nvidia.dali.plugin.pytorch",),
         "dali:adapt", Releases("DALI", "2.4", "2.4"), _always),
)
HOOKS = (
    *LOADER_HOOKS,
    # These hooks watch steps, ranks and signals.
    Hook("torch.optimizer", ("torch.optim.optimizer",),
         "torch.learning:watch_optimizers", PUBLIC_TORCH,
         lambda plan: _times_steps(plan) or could_be_duplicate(plan)),
    Hook("torch.backward", ("torch.autograd",),
         "torch.learning:count_backward_calls", PUBLIC_TORCH, lambda plan: plan.tuning),
    Hook("torch.process_group", ("torch.distributed.distributed_c10d",),
         "torch.distributed:watch_group", PUBLIC_TORCH, _always),
    Hook("torch.launcher", ("torch.distributed.launcher.api",),
         "torch.distributed:watch_launcher", PUBLIC_TORCH, lambda plan: not plan.own_script),
    Hook("torch.worker_signals", ("torch.utils.data._utils.signal_handling",),
         "torch.loader:take_sigterm_in_python", TORCH, _gets_notice),
    Hook("torch.worker_exit", ("torch.utils.data.dataloader",),
         "torch.exiting:end_workers_at_exit", TORCH, _always),
    Hook("python.extensions", ("importlib.machinery",),
         "python:guard_extensions", PYTHON, lambda plan: plan.tuning),
    Hook("python.rank", ("os",), "python:watch_rank", PYTHON, could_be_duplicate),
    Hook("python.listdir", ("os",), "listing:adapt", PYTHON, _stages_in_another_order),
    Hook("python.queue", ("queue",), "python:watch_queues", PYTHON, _times_steps),
    # These hooks profile a few batches, so that the report knows whether boost would serve.
    Hook("torch.survey", ("torch.utils.data._utils.fetch",),
         "torch.fetching:adapt", TORCH, _surveys),
    Hook("batchgenerators.survey", ("batchgenerators.dataloading.data_loader",),
         "batchgenerators:survey", Releases("batchgenerators", "0.25", "0.25"), _surveys),
    # These hooks tell the report where the time goes.
    Hook("torch.checkpoint", ("torch.serialization",),
         "phases:time_torch_save", PUBLIC_TORCH, _records),
    Hook("torch.checkpoint", ("torch.distributed.checkpoint.state_dict_saver",),
         "phases:adapt", PUBLIC_TORCH, _records),
    Hook("safetensors.checkpoint", ("safetensors.torch",),
         "phases:adapt", Releases("safetensors", "0.8", "0.8"), _records),
    Hook("lightning.checkpoint", ("lightning.pytorch", "pytorch_lightning"),
         "phases:adapt", Releases("Lightning", "2.6", "2.6"), _records),
    Hook("transformers.checkpoint", ("transformers.trainer",),
         "phases:adapt", Releases("Transformers", "5.27", "5.27"), _records),
    Hook("nnunet.phases", ("nnunetv2.training.nnUNetTrainer.nnUNetTrainer",),
         "phases:adapt", Releases("nnU-Net", "2.5", "2.8"), _records),
    Hook("torch.ddp", ("torch.nn.parallel.distributed",),
         "torch.waiting:watch_ddp", TORCH, _records),
    Hook("torch.file_baton", ("torch.utils.file_baton",),
         "torch.waiting:watch_baton", PUBLIC_TORCH, _records),
    # These hooks make frameworks behave in a job as they do under plain `python`.
    Hook("accelerate.state", ("accelerate.state",),
         "accelerate:adapt", Releases("accelerate", "1.16", "1.16"), _always),
    Hook("hydra.run_dir", ("hydra.core.utils",),
         "hydra:adapt", Releases("Hydra", "1.3", "1.3"), _always),
    Hook("numba.threads", ("numba",), "numba:lift_cap", NUMBA, _always, early=True),
    Hook("numba.threads", ("numba.np.ufunc.parallel",), "numba:adapt", NUMBA, _always),
    Hook("lightning.requeue", ("lightning.pytorch", "pytorch_lightning"), "lightning:adapt",
         Releases("Lightning", "2.6", "2.6"), lambda plan: plan.requeuing.saves_trainer),
    Hook("nnunet.requeue", ("nnunetv2.training.nnUNetTrainer.nnUNetTrainer",), "nnunet:adapt",
         Releases("nnU-Net", "2.5", "2.8"), lambda plan: plan.requeuing.is_on or plan.runs),
    Hook("torch.save", ("torch.serialization",),
         "torch.saving:adapt", PUBLIC_TORCH, watches_writes),
    # These hooks belong to boost's `decode` part.
    Hook("pillow.decode", ("PIL.ImageFile",), "pillow.decode:adapt", PILLOW, _decodes),
    Hook("pillow.decode", ("PIL.TiffImagePlugin",), "pillow.tiff:adapt", PILLOW, _decodes),
    Hook("pillow.decode", ("PIL.WebPImagePlugin",), "pillow.webp:adapt", PILLOW, _decodes),
    Hook("opencv.decode", ("cv2",), "readers.opencv:adapt", OPENCV, _decodes,
         speeds_up=("cv2:imread", "cv2:imdecode")),
    Hook("torchvision.decode", ("torchvision.io.image",),
         "torchvision.decode:adapt", TORCHVISION, _decodes),
    Hook("numpy.decode", ("numpy",), "readers.numpy:adapt",
         Releases("NumPy", "1.23", "2.5", version_in="numpy"), _decodes,
         speeds_up=("numpy:lib.npyio.NpzFile.__getitem__",)),
    Hook("nibabel.decode", ("nibabel.arrayproxy",), "readers.nibabel:adapt",
         Releases("nibabel", "5.0", "5.5", version_in="nibabel"), _decodes),
    Hook("simpleitk.decode", ("SimpleITK",), "readers.simpleitk:adapt", SIMPLEITK, _decodes,
         speeds_up=("SimpleITK:ImageFileReader.Execute",)),
    Hook("soundfile.decode", ("soundfile",), "readers.soundfile:adapt",
         Releases("soundfile", "0.12", "0.14", version_in="soundfile"), _decodes,
         speeds_up=("soundfile:read",)),
    Hook("librosa.decode", ("librosa.core.audio",), "readers.librosa:adapt",
         Releases("librosa", "0.10", "1.0", version_in="librosa"), _decodes,
         speeds_up=("librosa.core.audio:load",)),
    Hook("h5py.decode", ("h5py",), "readers.h5py:adapt",
         Releases("h5py", "3.11", "3.16", version_in="h5py"), _decodes,
         speeds_up=("h5py._hl.dataset",)),
    Hook("rasterio.decode", ("rasterio",), "readers.rasterio:adapt",
         Releases("rasterio", "1.3", "1.5", version_in="rasterio"), _decodes,
         speeds_up=("rasterio.io",)),
    # These hooks belong to boost's `preprocess` part.
    Hook("monai.preprocess", ("monai",), "monai.preprocess:adapt",
         Releases("MONAI", "1.4", "1.6", version_in="monai"), _preprocesses,
         speeds_up=("monai.transforms.io.array", "monai.transforms:Spacing.__call__")),
    Hook("torchio.preprocess", ("torchio",), "torchio.preprocess:adapt",
         Releases("TorchIO", "0.20", "1.2", version_in="torchio"), _preprocesses,
         speeds_up=("torchio:Image.load", "torchio:Resample.apply_transform")),
    Hook("torchvision.preprocess", ("torchvision",),
         "torchvision.preprocess:adapt", TORCHVISION, _preprocesses),
    Hook("torchvision.preprocess", ("torchvision.transforms.v2",),
         "torchvision.preprocess:adapt", TORCHVISION, _preprocesses),
    # These hooks belong to boost's `allocator` and `kernels` parts.
    Hook("torch.shared_memory", ("torch",),
         "torch.shared_memory:adapt", TORCH, _boosts("allocator")),
    Hook("torch.grid_sample", ("torch",), "torch.grid_sample:adapt", TORCH, _boosts("kernels")),
    Hook("batchgeneratorsv2.labels", _SPATIAL,
         "batchgeneratorsv2.labels:adapt", BATCHGENERATORSV2, _boosts("kernels")),
    Hook("batchgeneratorsv2.affine", _SPATIAL,
         "batchgeneratorsv2.affine:adapt", BATCHGENERATORSV2, _boosts("kernels")),
    Hook("batchgeneratorsv2.grid", _SPATIAL,
         "batchgeneratorsv2.grid:adapt_conversion", BATCHGENERATORSV2, _boosts("kernels")),
    Hook("batchgeneratorsv2.outside", _SPATIAL,
         "batchgeneratorsv2.grid:adapt_mask", BATCHGENERATORSV2, _boosts("kernels")),
    Hook("acvl_utils.pad", ("acvl_utils.cropping_and_padding.bounding_boxes",),
         "acvl_utils:adapt", ACVL_UTILS, _boosts("kernels")),
    Hook("pillow.resize", _IMAGE, "pillow.geometry:adapt_resize", PILLOW, _boosts("kernels"),
         speeds_up=("PIL.Image:Image.resize",)),
    Hook("pillow.affine", _IMAGE, "pillow.geometry:adapt_affine", PILLOW, _boosts("kernels"),
         speeds_up=("PIL.Image:Image.transform",)),
    Hook("pillow.convert", _IMAGE, "pillow.colours:adapt_convert", PILLOW, _boosts("kernels"),
         speeds_up=("PIL.Image:Image.convert",)),
    Hook("pillow.blend", _IMAGE, "pillow.colours:adapt_blend", PILLOW, _boosts("kernels"),
         speeds_up=("PIL.Image:blend",)),
    Hook("pillow.tobytes", _IMAGE, "pillow.packing:adapt_tobytes", PILLOW, _boosts("kernels"),
         speeds_up=("PIL.Image:Image.tobytes",)),
    Hook("pillow.rows", ("PIL.ImageFile",), "pillow.packing:adapt_rows", PILLOW,
         lambda plan: "kernels" in plan.boost and _decodes(plan),
         speeds_up=(f"{__name__}.pillow.rows",)),
    Hook("pillow.blur", _FILTERS, "pillow.filters:adapt_blur", PILLOW, _boosts("kernels"),
         speeds_up=("PIL.ImageFilter:GaussianBlur.filter",)),
    Hook("pillow.smooth", _FILTERS, "pillow.filters:adapt_smooth", PILLOW, _boosts("kernels"),
         speeds_up=("PIL.ImageFilter:SMOOTH.filter",)),
    Hook("torchvision.to_tensor", ("torchvision.transforms.functional",),
         "torchvision.scaling:adapt_to_tensor", TORCHVISION, _boosts("kernels"),
         speeds_up=("torchvision.transforms.functional:to_tensor",)),
    Hook("torchvision.normalize", ("torchvision.transforms._functional_tensor",),
         "torchvision.scaling:adapt_normalize", TORCHVISION, _boosts("kernels"),
         speeds_up=("torchvision.transforms._functional_tensor:normalize",)),
    Hook("torchvision.normalize", ("torchvision.transforms.v2.functional._misc",),
         "torchvision.scaling:adapt_v2_normalize", TORCHVISION, _boosts("kernels"),
         speeds_up=("torchvision.transforms.v2.functional._misc:normalize_image",)),
)
# These are for every Python of the job, since the launcher needs them as much as the ranks.
PROCESS_HOOKS = (
    Hook("torch.failed_ranks", ("torch.distributed.elastic.multiprocessing.errors",),
         "torch.distributed:note_failed_ranks", PUBLIC_TORCH, _records),
    Hook("torch.restart", ("torch.distributed.launcher.api",),
         "torch.distributed:end_quietly", PUBLIC_TORCH, lambda plan: plan.requeuing.restarts),
    Hook("python.snapshot", ("os",), "snapshot:adapt", PYTHON, lambda plan: plan.snapshot),
    Hook("python.compile_caches", ("triton", "torch._inductor"),
         "compile_caches:adapt", PYTHON, _always, early=True),
    Hook("python.signal", ("signal",), "python:shield_from_notice", PYTHON, _gets_notice),
    Hook("python.sockets", ("multiprocessing.util",),
         "python:use_short_folder", PYTHON, lambda plan: system_limits.is_tmpdir_too_long()),
)
# fmt: on
ALL_HOOKS = (*HOOKS, *PROCESS_HOOKS)


def install(hooks: tuple[Hook, ...], plan: JobPlan) -> None:
    install_hooks(hooks, __name__, plan, disabled_names(ALL_HOOKS))
