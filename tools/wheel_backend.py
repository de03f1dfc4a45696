"""What pip calls to build from source. `./dev` does the work, in an environment for the caller's Python."""

import os
import subprocess
import sys
from pathlib import Path

import rattler

ROOT = Path(__file__).parents[1]


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: object = None
) -> str:
    # pip isolates its build through these, which must not reach the environment's own Python.
    variables = {
        name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "PYTHONNOUSERSITE")
    }
    variables["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{variables.get('PATH', os.defpath)}"
    variables["SKEWLINE_PYTHON_VERSION"] = f"{sys.version_info.major}.{sys.version_info.minor}"
    variables["SKEWLINE_BOOTSTRAP"] = str(Path(rattler.__file__).parents[1])
    built = subprocess.run(
        [ROOT / "dev", "wheel", wheel_directory], env=variables, stdout=subprocess.PIPE, text=True, check=True
    )
    return Path(built.stdout.strip()).name
