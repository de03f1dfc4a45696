#!/usr/bin/env bash
# Adds to ARM_FOLDER/target what target.yml does not give: `fetch.sh HOST_ENVIRONMENT`.
set -euo pipefail
host=$1 here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd) target=$ARM_FOLDER/target
mkdir -p "$ARM_FOLDER/downloads/lists/partial"
cd "$ARM_FOLDER/downloads"

# Headers and CMake files that are the same for every processor.
(cd "$host" && cp -r --parents include/{CLI,indicators,nlohmann,onnxruntime,utf8,utf8.h,mpi*.h} \
  lib/cmake/{indicators,onnxruntime} share/cmake/{CLI11,nlohmann_json} "$target")

# apt keeps its lists in this folder, and installs nothing. libzip's CMake files look for its three programs.
apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Dir::State="$PWD" -o Dir::Cache="$PWD"
  -o Dir::State::status=/dev/null)
"${apt[@]}" update
"${apt[@]}" download libzip4 libzip-dev zipcmp zipmerge ziptool libxxhash0 libxxhash-dev libgtest-dev libgmock-dev
for package in *.deb; do dpkg-deb --extract "$package" "$target"; done

# As on the host, one ONNX Runtime is the tests' oracle and an older one is the product's fallback.
pip=(python -m pip install --quiet --upgrade --no-compile --only-binary=:all: --python-version 3.11
  --platform manylinux_2_28_aarch64)
"${pip[@]}" --target "$target/lib/python3.11/site-packages" 'nanobind==2.*' 'numpy==2.*' pytest onnx==1.22.0 onnxruntime==1.26.0
"${pip[@]}" --target fallback --no-deps onnxruntime==1.24.2
cp fallback/onnxruntime/capi/libonnxruntime* "$target/lib"

# ONNX's wheel has no C++ library.
python -m pip download --quiet --no-deps --no-binary onnx onnx==1.22.0
tar -xf onnx-1.22.0.tar.gz
cmake -S onnx-1.22.0 -B onnx-build -G Ninja --log-level=WARNING --toolchain "$here/toolchain.cmake" \
  --install-prefix "$target" -DCMAKE_INSTALL_MESSAGE=NEVER -DCMAKE_BUILD_TYPE=Release -DCMAKE_CXX_FLAGS_RELEASE=-DNDEBUG \
  -DONNX_USE_UNITY_BUILD=ON -DONNX_USE_PROTOBUF_SHARED_LIBS=ON -DProtobuf_PROTOC_EXECUTABLE="$ARM_FOLDER/tools/bin/protoc"
ninja -C onnx-build -j "$(nproc)" install
