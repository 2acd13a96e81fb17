"""The wheel's build hook: compiles every built-in operation, with no GPU."""

import importlib.util
import sys
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class CompileKernels(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        sys.path.insert(0, self.root)
        from hilt.manifest.builtin import EXPANDED, builtin_operations, write_expanded

        write_expanded()
        build_data["artifacts"].append(f"/{EXPANDED.relative_to(self.root).as_posix()}")
        if sys.platform != "linux" and importlib.util.find_spec("triton") is None:
            self.app.display_warning("Triton does not run here, so this hilt has no kernels and works on the host only")
            return
        from hilt.cubins import store
        from hilt.cubins.builder import Builder

        builder, operations = Builder([store.SHIPPED]), builtin_operations()
        missing = builder.missing(operations)
        self.app.display_info(f"Compiling {len(missing)} operations")
        builder.build(missing)

        current = set()
        for operation in operations:
            for architecture in builder.architectures(operation):
                key = builder.job(operation, architecture).key
                current |= {store.record_path(store.SHIPPED, key), Path(builder.binary(operation, architecture).path)}
        for outdated in set(store.SHIPPED.iterdir()) - current:
            outdated.unlink()
        build_data["artifacts"].append(f"/{store.SHIPPED.relative_to(self.root).as_posix()}/")
