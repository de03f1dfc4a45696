"""Run a program for onnxruntime unchanged: `python -m skewline.onnxruntime SCRIPT [ARGUMENT...]`."""

import runpy
import sys
from pathlib import Path

from skewline.onnxruntime import install


def main() -> int:
    if len(sys.argv) < 2 or not Path(sys.argv[1]).exists():
        missing = f"there is no script '{sys.argv[1]}'\n" if sys.argv[1:] else ""
        print(f"{missing}usage: python -m skewline.onnxruntime SCRIPT [ARGUMENT...]", file=sys.stderr)
        return 2
    install()
    # The script finds its arguments and its neighbours where `python SCRIPT` puts them.
    del sys.argv[0]
    if not sys.flags.safe_path:
        sys.path[0] = str(Path(sys.argv[0]).resolve().parent)
    runpy.run_path(sys.argv[0], run_name="__main__")
    return 0


if __name__ == "__main__":
    sys.exit(main())
