"""Copy the built binaries with every library that they need, so that they run anywhere.

`cmake --install` calls `bundle.py BUILD PREFIX`.
"""

import os
import re
import shutil
import struct
import subprocess
import sys
from pathlib import Path

ENVIRONMENT = Path(sys.prefix).resolve()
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


def bundle(ours: dict[Path, Path], folder: Path, search_too: list[Path]) -> None:
    """`ours` leads from each copy to its original. What they need goes into `folder`."""
    onnx_runtime = ENVIRONMENT / "lib" / "libonnxruntime.so"
    libraries = {onnx_runtime.name: onnx_runtime}
    for binary in [*ours.values(), onnx_runtime]:
        libraries |= libraries_behind(binary)
    for copy, original in (ours | {folder / private_name(n): path for n, path in libraries.items()}).items():
        copy.parent.mkdir(parents=True, exist_ok=True)
        # A program may be running from an earlier copy.
        copy.unlink(missing_ok=True)
        shutil.copy(original, copy)
        copy.chmod(0o755)
        output_of("strip", "--strip-unneeded", copy)
        demote_unique_symbols(copy)
        needed = [name for name in output_of("patchelf", "--print-needed", copy).split() if name in libraries]
        changes = [word for name in needed for word in ("--replace-needed", name, private_name(name))]
        changes += [] if copy in ours else ["--set-soname", copy.name]
        output_of("patchelf", *changes, copy)
        folders = [folder, *(search_too if copy in ours else [])]
        search = ":".join(f"$ORIGIN/{os.path.relpath(place, copy.parent)}" for place in folders)
        output_of("patchelf", "--set-rpath", search, copy)


def main(build: Path, prefix: Path) -> None:
    folder = prefix / "lib" / "skewline"
    bundle(
        {prefix / name: build / name for name in ("bin/skewline", "lib/libskewline.so")},
        folder,
        [prefix / "lib"],
    )
    # The compiler asks for its C++ library by this name, and a program must not get two.
    link = folder / "libstdc++.so"
    link.unlink(missing_ok=True)
    link.symlink_to(private_name("libstdc++.so.6"))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
