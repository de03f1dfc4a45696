"""Create the conda environment with py-rattler, where no conda tool is on PATH."""

import asyncio
import os
import sys
from pathlib import Path

import rattler
import yaml


async def create(description: Path, prefix: Path) -> None:
    wanted = yaml.safe_load(description.read_text())
    specs = [rattler.MatchSpec(spec, strict=False) for spec in wanted["dependencies"]]
    # The conda tools take another platform from the same variable.
    platforms = [other, "noarch"] if (other := os.environ.get("CONDA_SUBDIR")) else None
    records = await rattler.solve(
        wanted["channels"], specs, platforms=platforms, virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(records, prefix, show_progress=sys.stderr.isatty())


if __name__ == "__main__":
    asyncio.run(create(Path(sys.argv[1]), Path(sys.argv[2])))
    # Rattler's threads can crash an interpreter that is shutting down, after the work is done.
    os._exit(0)
