#!/usr/bin/env bash
# Installs the wheel and the CMake package outside the checkout, and runs a model with each. `./dev installs` calls it.
set -euo pipefail
root=$1 release=$2
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

python -m venv plain
wheel=$(python "$root/tools/build_wheel.py" "$release" "$scratch")
cmake --install "$release" --prefix "$scratch/prefix" >/dev/null
cp -r "$root/examples/custom_rule" "$root/examples/seeded_encoder.py" .
cmake -S custom_rule -B built -G Ninja -DCMAKE_PREFIX_PATH="$scratch/prefix" --log-level=WARNING >/dev/null
cmake --build built >/dev/null

unset PYTHONPATH
export PATH=$scratch/plain/bin:/usr/bin:/bin
pip install --quiet "$wheel"
python - <<'END'
import onnx, seeded_encoder, skewline

onnx.save(seeded_encoder.build(seeded_encoder.Config(layers=2, vocabulary=100)), "model.onnx")
feed = dict.fromkeys(seeded_encoder.INPUTS, [[1, 0, 1]])
ours, theirs = (skewline.InferenceSession("model.onnx", backend=b).run(None, feed)[0] for b in ("native", "ort"))
assert abs(ours - theirs).max() < 1e-4
assert "libskewline-onnxruntime" in open("/proc/self/maps").read()
END
skewline optimize model.onnx small.onnx --check | tail -n 1
built/custom_rule model.onnx ruled.onnx | head -n 1
prefix/bin/skewline verify model.onnx ruled.onnx
