"""Format versions of stored files, and the upgrade steps between them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from app.core.artifact.archive import Arrays, Manifest
from app.core.errors import InputError

UpgradeStep: TypeAlias = Callable[[Manifest, Arrays], tuple[Manifest, Arrays]]


@dataclass(frozen=True)
class FileFormat:
    """`upgrade_steps[n]` converts the content of a version n file to version n + 1."""

    name: str
    version: int
    upgrade_steps: Mapping[int, UpgradeStep]

    def upgrade(self, version: Any, manifest: Manifest, arrays: Arrays) -> tuple[Manifest, Arrays]:
        """Convert the content of a file of `version` to the current version."""
        if type(version) is not int or not 1 <= version <= self.version:
            raise InputError(
                f"The {self.name} file has format version {str(version)[:20]}; this release "
                f"reads versions up to {self.version}. Upgrade widefold."
            )
        for step_version in range(version, self.version):
            manifest, arrays = self.upgrade_steps[step_version](manifest, arrays)
        return manifest, arrays
