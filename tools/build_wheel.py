"""Pack the built product, with every library that it needs, into a wheel: `build_wheel.py BUILD FOLDER`."""

import platform
import shutil
import sys
import tempfile
import tomllib
from pathlib import Path

from wheel.wheelfile import WheelFile

from bundle import bundle, output_of

ROOT = Path(__file__).parents[1]


def add_binaries(build: Path, package: Path) -> None:
    extension = next((build / "python" / "skewline").glob("_native.*.so"))
    ours = {
        package / "bin" / "skewline": build / "bin" / "skewline",
        package / "libs" / "libskewline.so": build / "lib" / "libskewline.so",
        package / extension.name: extension,
    }
    # `pip install mpich` puts its library in the `lib` that holds `python3.x/site-packages`.
    bundle(ours, package / "libs", search_too=[package.parents[2]])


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
