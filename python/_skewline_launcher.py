"""The installed `skewline` command. It lies outside the package, which is slow to import."""

import os
import sys


def main() -> None:
    # The command comes back to Python for the formats that are read there.
    os.environ["SKEWLINE_PYTHON"] = sys.executable
    os.execv(os.path.join(os.path.dirname(__file__), "skewline", "bin", "skewline"), sys.argv)
