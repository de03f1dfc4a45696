#!/usr/bin/env bash
# Packs what `cmake --install` writes, and prints the archive's path: `build_archive.sh BUILD FOLDER`.
set -euo pipefail
build=$1 folder=$2
name=skewline-$("$build/bin/skewline" --version | cut -d ' ' -f 2)-linux-$(uname -m)
scratch=$(mktemp -d -p "$build")
trap 'rm -rf "$scratch"' EXIT

cmake --install "$build" --prefix "$scratch/$name" >/dev/null
tar --create --gzip --sort=name --owner=0 --group=0 --file "$scratch/$name.tar.gz" --directory "$scratch" "$name"
mkdir -p "$folder"
mv "$scratch/$name.tar.gz" "$folder"
echo "$folder/$name.tar.gz"
