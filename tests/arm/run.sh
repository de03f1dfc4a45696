#!/usr/bin/env bash
# Cross-builds the vector loops and checks them in an emulator: `run.sh TOOLS HEADERS FOLDER`.
set -euo pipefail
tools=$1 headers=$2 folder=$3
cd "$(dirname "${BASH_SOURCE[0]}")/../.."

# Of the host's headers, only Highway's may be seen.
mkdir -p "$folder/include"
ln -sfn "$headers/hwy" "$folder/include/hwy"
sources=(tests/arm/check_vectors.cpp src/device/caches.cpp)
mapfile -t -O 2 sources < <(grep -rl hwy/foreach_target.h src/backends/cpu)

# The oldest boards, and those that have a dot product of bytes.
for architecture in armv8-a armv8.2-a+dotprod+crypto+fp16; do
  "$tools/bin/aarch64-conda-linux-gnu-g++" -std=c++20 -O1 -static -march="$architecture" -DNDEBUG -DHWY_HEADER_ONLY \
    -DHWY_COMPILE_ONLY_STATIC -Isrc -Iinclude -isystem "$folder/include" -ffunction-sections -Wl,--gc-sections \
    "${sources[@]}" -o "$folder/check_vectors"
  echo -n "$architecture: "
  "$tools/bin/qemu-execve-aarch64" "$folder/check_vectors"
done
