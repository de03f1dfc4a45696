"""An execution provider for ONNX Runtime. `python -m skewline.plugin` prints the path of its library."""

from pathlib import Path

from skewline import _native


def get_library_path() -> str:
    """The library to give to `register_execution_provider_library`. It has the C API too."""
    return str((Path(_native.__file__).parent / "libs" / "libskewline.so").resolve())


def get_ep_name() -> str:
    return "SkewlineExecutionProvider"


if __name__ == "__main__":
    print(get_library_path())
