#!/usr/bin/env bash
# Installs the wheel and the archive outside the checkout, and runs a model with each. `./dev installs` calls it.
set -euo pipefail
root=$1 release=$2
environment=$(python -c 'import os, sys; print(os.path.realpath(sys.prefix))')
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

# Other commands may be using the checkout, so it is hidden from this one instead of moved. Where the system allows
# no such namespace, the loader's log must still show that nothing was taken from there.
without_the_checkout() {
  local hide=(unshare --user --map-root-user --mount bash -c
    'mount -t tmpfs none "$1" && mount -t tmpfs none "$2" && exec "${@:3}"' hide "$environment" "$root")
  "${hide[@]}" true 2>/dev/null || hide=()
  "${hide[@]}" env -i PATH=/usr/bin:/bin LD_DEBUG=libs LD_DEBUG_OUTPUT="$scratch/loader" "$@"
  if grep --fixed-strings -e "$root/" -e "$environment/" "$scratch"/loader.* >&2; then return 1; fi
}

python -m venv plain
wheel=$(python "$root/tools/build_wheel.py" "$release" "$scratch")
mkdir prefix
tar --extract --strip-components=1 --directory prefix --file "$("$root/tools/build_archive.sh" "$release" "$scratch")"
cp -r "$root"/examples/{c_session,custom_rule,seeded_encoder.py} .
for example in c_session custom_rule; do
  CC=/usr/bin/cc CXX=/usr/bin/c++ cmake -S $example -B built/$example -G Ninja -DCMAKE_PREFIX_PATH="$scratch/prefix" \
    --log-level=WARNING >/dev/null
  cmake --build built/$example >built/log || { cat built/log && exit 1; }
done

unset PYTHONPATH
export PATH=$scratch/plain/bin:/usr/bin:/bin
pip install --quiet --no-compile "$wheel" onnxruntime
python - <<'END'
import onnx, onnxruntime, seeded_encoder, skewline, skewline.plugin

onnx.save(seeded_encoder.build(seeded_encoder.Config(layers=2, vocabulary=100)), "model.onnx")
feed = dict.fromkeys(seeded_encoder.INPUTS, [[1, 0, 1]])
ours, theirs = (skewline.InferenceSession("model.onnx", backend=b).run(None, feed)[0] for b in ("native", "ort"))
assert abs(ours - theirs).max() < 1e-4
assert "libskewline-onnxruntime" in open("/proc/self/maps").read()

onnxruntime.register_execution_provider_library("skewline", skewline.plugin.get_library_path())
options = onnxruntime.SessionOptions()
options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
options.add_provider_for_devices([d for d in onnxruntime.get_ep_devices() if d.ep_vendor == "Skewline"], {})
plugged = onnxruntime.InferenceSession("model.onnx", options, enable_fallback=0).run(None, feed)[0]
assert abs(plugged - theirs).max() < 1e-4
END
skewline optimize model.onnx small.onnx --check | tail -n 1

without_the_checkout built/custom_rule/custom_rule model.onnx ruled.onnx | sed -n 1p
without_the_checkout prefix/bin/skewline verify model.onnx ruled.onnx
without_the_checkout sh -c 'cc -std=c99 -Wall -Wextra -pedantic -Werror c_session/main.c -o by_pkg_config \
  $(PKG_CONFIG_PATH=$PWD/prefix/lib/pkgconfig pkg-config --cflags --libs skewline)'
without_the_checkout ./by_pkg_config model.onnx --backend=native | tee native.txt
without_the_checkout built/c_session/c_session model.onnx --backend=ort >ort.txt
python - <<'END'
import numpy as np

ours, theirs = (np.array(open(f"{name}.txt").read().split(":")[1].split(), float) for name in ("native", "ort"))
assert ours.any() and np.allclose(ours, theirs, atol=1e-3)
END
