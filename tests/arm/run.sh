#!/usr/bin/env bash
# Cross-builds the product and tests it under qemu: `run.sh [PYTEST ARGS]`. With ARGS, only pytest runs.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
target=$ARM_FOLDER/target build=$ARM_FOLDER/product emulated=$ARM_FOLDER/target/emulated
libraries=$target/lib:$target/usr/lib/aarch64-linux-gnu

# Each program gets a script of its name, so that the host and the tests can start it like any other.
mkdir -p "$emulated"
for program in "$target/bin/python" "$build"/bin/{skewline,skewline_tests}; do
  cat >"$emulated/${program##*/}" <<END
#!/bin/sh
exec "$ARM_FOLDER/tools/bin/qemu-execve-aarch64" -L "$ARM_FOLDER/tools/aarch64-conda-linux-gnu/sysroot" \
  -E LD_LIBRARY_PATH="$libraries" -0 "\$0" "$program" "\$@"
END
done
chmod +x "$emulated"/*
export QEMU_CPU=neoverse-n2 PYTHONPATH=$build/python

# -O1 builds faster, but GCC then warns falsely. -fexpensive-optimizations fuses multiplies and adds, as -O2 does on Arm.
flags="-O1 -fexpensive-optimizations -DNDEBUG -w"
cmake --preset release -B "$build" --log-level=WARNING --toolchain tests/arm/toolchain.cmake \
  -DCMAKE_CXX_FLAGS_RELEASE="$flags" -DCMAKE_EXE_LINKER_FLAGS="-Wl,-rpath-link,$libraries" \
  -DPython_EXECUTABLE="$emulated/python" -DSKEWLINE_ONEDNN=OFF
ninja -C "$build" -j "$(nproc)" product skewline_tests

[[ $# -eq 0 ]] || PATH=$emulated:$PATH exec "$emulated/python" -m pytest "$@"

# The oldest boards lack the dot product, so they show that none of its instructions has strayed into other code.
for processor in cortex-a53 neoverse-n2; do
  echo -n "$processor: "
  QEMU_CPU=$processor PYTHONPATH=tests:bench python tests/arm/check_published.py "$emulated/skewline"
done

PATH=$emulated:$PATH
# The tests run on each target that is found, and would not miss one.
python -c 'from skewline import _native; assert _native.vector_targets() == ["NEON_BF16", "NEON_WITHOUT_AES"]'

need_onednn='*OneDnn:*.GradientsAreTheAdjoints*:WeightStoreTest.*'
# qemu cannot start threads in a forked child, ignores limits on memory, and takes a minute for the last.
need_hardware='*.AForkedChildMayUseIt*:*IfOneCannotStart:Repeats.RandomGraphs*'
skewline_tests --gtest_brief=1 --gtest_filter="-$need_onednn:$need_hardware"

# Some grouped and all deformed convolutions need oneDNN, and ranks need MPI.
python -m pytest tests/backends/cpu -k 'not (test_conv and (weights8-6 or weights11-4) or deformed_convolution or test_groups_share and 4-9-5 or test_ranks)'
