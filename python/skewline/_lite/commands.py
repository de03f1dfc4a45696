"""`skewline-circle-partitioner`, and the rest of `skewline split` for the formats that are read in Python."""

import argparse
import json
import sys
from pathlib import Path

from skewline._lite.schema import IDENTIFIERS
from skewline._lite.split import split_file
from skewline._native import Error, OptionError, SplitOptions, printable, version


def _run(program: str, model: Path, folder: Path | None, options: SplitOptions, as_json: bool = False) -> int:
    try:
        if model.suffix.lower() not in IDENTIFIERS:
            raise OptionError(f"{model} is not named as a .circle or .tflite file")
        result = split_file(model, folder, options)
    except Error as error:
        print(f"{program}: {error}", file=sys.stderr)
        return 2 if isinstance(error, OptionError) else 1
    for line in (result.json() if as_json else result.summary()).split("\n")[:-1]:
        print(printable(line))
    for warning in json.loads(result.json())["warnings"]:
        print(f"{program}: warning: {printable(warning)}", file=sys.stderr)
    return 0


def circle_partitioner() -> int:
    parser = argparse.ArgumentParser(
        "skewline-circle-partitioner", description="Split a model as Samsung ONE's circle-partitioner does."
    )
    parser.add_argument(
        "older", nargs="*", metavar="PART MODEL DIR", help="the three files, as older releases took them"
    )
    parser.add_argument("--part_file", help="the .part file, in the work path")
    parser.add_argument("--input_file", help="the .circle or .tflite file, in the work path")
    parser.add_argument("--work_path", default=".", help="the folder that is read from and written to")
    parser.add_argument("--backends", default="", help="overrides the part file's backends")
    parser.add_argument("--default", default="", help="overrides the part file's default backend")
    parser.add_argument("--version", action="version", version=f"%(prog)s {version}")
    flags = parser.parse_intermixed_args()
    files = flags.older or [flags.part_file, flags.input_file, flags.work_path]
    if len(files) != 3 or None in files or (flags.older and (flags.part_file or flags.input_file)):
        parser.error("give --part_file and --input_file, or else PART MODEL DIR")
    part_file, model, folder = map(Path, files)
    options = SplitOptions()
    options.part_file, options.backends, options.default_backend = (
        str(folder / part_file),
        flags.backends,
        flags.default,
    )
    return _run(parser.prog, folder / model, folder, options)


def continue_split(words: list[str]) -> int:
    """The native command has parsed the flags, and hands their values over in this order."""
    options = SplitOptions()
    model, folder, as_json, stages, merges_islands, *rest = words
    options.stages, options.merges_islands = int(stages), bool(merges_islands)
    options.max_weights, options.part_file, options.backends, options.default_backend, *options.cuts = rest
    return _run("skewline", Path(model), Path(folder) if folder else None, options, bool(as_json))


if __name__ == "__main__":
    sys.exit(continue_split(sys.argv[1:]))
