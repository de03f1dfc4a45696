"""Pack the built product, with every library that it needs, into a wheel: `build_wheel.py BUILD FOLDER`."""

import os
import platform
import re
import shutil
import struct
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from wheel.wheelfile import WheelFile

ROOT = Path(__file__).parents[1]
ENVIRONMENT = Path(sys.prefix)
# A process must have one unwinder, and every system's is new enough.
LEFT_TO_THE_SYSTEM = "libgcc_s.so.1"


def output_of(*words: str | Path) -> str:
    return subprocess.run(words, check=True, capture_output=True, text=True).stdout


def private_name(soname: str) -> str:
    """So that no other package's copy is taken for ours, or ours for theirs."""
    return f"libskewline-{soname.removeprefix('lib')}"


def libraries_behind(binary: Path) -> dict[str, Path]:
    found = {
        name: Path(path).resolve()
        for name, path in re.findall(r"(\S+) => (.+) \(0x", output_of("ldd", binary))
    }
    return {
        name: path
        for name, path in found.items()
        if path.is_relative_to(ENVIRONMENT) and name != LEFT_TO_THE_SYSTEM
    }


def demote_unique_symbols(binary: Path) -> None:
    """The loader merges GNU's unique symbols across a process, whatever their libraries are called. Our C++
    library would then number its locale facets by the system's counters."""
    dynamic_symbols, symbol_size, info_offset, unique, weak = 11, 24, 4, 10, 2
    image = bytearray(binary.read_bytes())
    table, header_size, count = struct.unpack_from("<Q10xHH", image, 0x28)
    for header in range(table, table + header_size * count, header_size):
        kind, start, size = struct.unpack_from("<4xI16xQQ", image, header)
        for info in range(start + info_offset, start + size, symbol_size) if kind == dynamic_symbols else ():
            if image[info] >> 4 == unique:
                image[info] = weak << 4 | image[info] & 0xF
    binary.write_bytes(image)


def add_binaries(build: Path, package: Path) -> None:
    extension = next((build / "python" / "skewline").glob("_native.*.so"))
    onnx_runtime = ENVIRONMENT / "lib" / "libonnxruntime.so"
    ours = {package / "bin" / "skewline": build / "bin" / "skewline", package / extension.name: extension}
    libraries = {onnx_runtime.name: onnx_runtime}
    for binary in [*ours.values(), onnx_runtime]:
        libraries |= libraries_behind(binary)
    copies = ours | {package / "libs" / private_name(name): path for name, path in libraries.items()}
    for copy, original in copies.items():
        copy.parent.mkdir(exist_ok=True)
        shutil.copy(original, copy)
        copy.chmod(0o755)
        output_of("strip", "--strip-unneeded", copy)
        demote_unique_symbols(copy)
        needed = [name for name in output_of("patchelf", "--print-needed", copy).split() if name in libraries]
        changes = [word for name in needed for word in ("--replace-needed", name, private_name(name))]
        changes += [] if copy in ours else ["--set-soname", copy.name]
        output_of("patchelf", *changes, copy)
        # `pip install mpich` puts its library in the `lib` that holds `python3.x/site-packages`.
        folders = [package / "libs", *([package.parents[2]] if copy in ours else [])]
        search = ":".join(f"$ORIGIN/{os.path.relpath(folder, copy.parent)}" for folder in folders)
        output_of("patchelf", "--set-rpath", search, copy)


def add_metadata(folder: Path, version: str, tag: str) -> None:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    lines = [
        "Metadata-Version: 2.1",
        "Name: skewline",
        f"Version: {version}",
        f"Summary: {project['description']}",
    ]
    lines += [f"Requires-Python: {project['requires-python']}", "Description-Content-Type: text/markdown"]
    lines += [f"Requires-Dist: {name}" for name in project["dependencies"]]
    for extra, names in project["optional-dependencies"].items():
        lines += [
            f"Provides-Extra: {extra}",
            *(f'Requires-Dist: {name}; extra == "{extra}"' for name in names),
        ]
    folder.mkdir()
    (folder / "METADATA").write_text("\n".join([*lines, "", (ROOT / "README.md").read_text()]))
    (folder / "WHEEL").write_text(
        f"Wheel-Version: 1.0\nGenerator: skewline\nRoot-Is-Purelib: false\nTag: {tag}\n"
    )
    scripts = "".join(f"{name} = {target}\n" for name, target in project["scripts"].items())
    (folder / "entry_points.txt").write_text(f"[console_scripts]\n{scripts}")


def main(build: Path, folder: Path) -> None:
    version = output_of(build / "bin" / "skewline", "--version").split()[-1]
    python = f"cp{sys.version_info.major}{sys.version_info.minor}"
    tag = f"{python}-{python}-linux_{platform.machine()}"
    with tempfile.TemporaryDirectory(dir=build) as scratch:
        content = Path(scratch, "content")
        shutil.copytree(
            ROOT / "python" / "skewline", content / "skewline", ignore=shutil.ignore_patterns("__pycache__")
        )
        shutil.copy(ROOT / "python" / "_skewline_launcher.py", content)
        add_binaries(build, content / "skewline")
        add_metadata(content / f"skewline-{version}.dist-info", version, tag)
        draft = Path(scratch, f"skewline-{version}-{tag}.whl")
        with WheelFile(str(draft), "w") as wheel:
            wheel.write_files(str(content))
        folder.mkdir(parents=True, exist_ok=True)
        print(shutil.move(draft, folder / draft.name))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
