"""The step of `pip install` that builds the kernels and tune's guard, if there is a compiler."""

import runpy
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class BuildKernels(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        sources = Path(self.root, "hpcfit", "kernels")
        builder, editable = runpy.run_path(str(sources / "build.py")), version == "editable"
        self._scratch = tempfile.TemporaryDirectory()
        folder = sources if editable else Path(self._scratch.name)
        for product in builder["PRODUCTS"]:
            try:
                library = builder["build"](folder, product=product)
            except builder["BuildError"] as error:
                self.app.display_warning(f"hpcfit is installed without its {product.name}: {error}")
                continue
            if not editable:
                build_data["force_include"][str(library)] = f"hpcfit/kernels/{library.name}"
                platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
                build_data.update(pure_python=False, tag=f"py3-none-{platform}")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()
