"""Run a program for onnxruntime unchanged, as `python` would."""

import runpy
import sys
from pathlib import Path

from skewline.onnxruntime import install

USAGE = "usage: python -m skewline.onnxruntime {SCRIPT | -m MODULE} [ARGUMENT...]"


def main() -> int:
    is_module = sys.argv[1:2] == ["-m"]
    # The program finds its arguments and its neighbours where `python` puts them.
    del sys.argv[: 2 if is_module else 1]
    if sys.argv[:1] in ([], ["-h"], ["--help"]):
        print(USAGE, file=sys.stdout if sys.argv else sys.stderr)
        return 0 if sys.argv else 2
    if not is_module and not Path(sys.argv[0]).exists():
        print(f"there is no script '{sys.argv[0]}'\n{USAGE}", file=sys.stderr)
        return 2
    install()
    if is_module:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
        return 0
    if not sys.flags.safe_path:
        sys.path[0] = str(Path(sys.argv[0]).resolve().parent)
    runpy.run_path(sys.argv[0], run_name="__main__")
    return 0


if __name__ == "__main__":
    sys.exit(main())
