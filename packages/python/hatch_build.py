"""Puts the `leasehold` binary in the wheel.

packages/build names a binary and its platform's tag in the environment. Under `pip install .` those variables
are not set, so this hook runs packages/build to compile a binary for this machine.
"""

import os
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class CarryBinary(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        binary = os.environ.get("LEASEHOLD_WHEEL_BINARY") or str(self._compile())
        this_machine = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data["tag"] = "py3-none-" + (os.environ.get("LEASEHOLD_WHEEL_PLATFORM") or this_machine)
        build_data["pure_python"] = False
        build_data["shared_scripts"] = {binary: Path(binary).name}

    def _compile(self) -> Path:
        # The folder lasts as long as this hook does.
        self._folder = tempfile.TemporaryDirectory()
        out = Path(self._folder.name)
        subprocess.check_call([sys.executable, Path(self.root, "packages/build"), "bin", f"--out={out}"])
        return next(out.glob("bin/*/leasehold*"))
