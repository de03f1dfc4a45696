"""Cut a model around what an accelerator cannot run, and check that the parts compute what the whole does."""

import argparse
import sys
import tempfile
from pathlib import Path

import skewline

PROFILE = Path(__file__).parent / "profiles" / "vision_npu.json"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("folder", type=Path, help="for the parts")
    parser.add_argument("--profile", type=Path, default=PROFILE)
    options = parser.parse_args()

    # The device wants static shapes, so every size that is open becomes 1.
    inputs = skewline.InferenceSession(options.model).get_inputs()
    shapes = {value.name: [size if isinstance(size, int) else 1 for size in value.shape] for value in inputs}
    with tempfile.TemporaryDirectory() as scratch:
        fixed = Path(scratch, options.model.name)
        skewline.optimize(options.model, fixed, input_shapes=shapes)
        report = skewline.split(fixed, options.folder, device_profile=options.profile)

    for part in report["parts"]:
        print(f"{part['file']}: {part['nodes']} nodes, from {part['inputs']} to {part['outputs']}")
    for node in report["moved"]:
        print(f"{node['op']} '{node['node']}' is on {node['backend']}: {node['reason']}")
    verdict = skewline.verify(options.model, options.folder / f"{options.model.stem}.conn.json")
    print(verdict.description)
    sys.exit(0 if verdict else 1)


if __name__ == "__main__":
    main()
