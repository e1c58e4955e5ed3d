#!/bin/bash
# Usage: dist.sh [DIR]. Fills DIR/relight/{bin,include,lib,share}, which works wherever it is moved,
# and packs it into a tarball and a Python wheel beside it. DIR is dist/ by default.
# LIBRARY_ONLY=1 leaves out the example and the benchmarks, which need cuBLAS and cuDNN.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=tools/setup/common.sh
source tools/setup/common.sh
# shellcheck source=tools/packaging/tree.sh
source tools/packaging/tree.sh

extras=(examples/fashion_mnist/fashion_mnist examples/fashion_mnist/libfashion_mnist_cuda.so
  bench/checkpoint/checkpoint_bench bench/training/training_bench)
[[ -z ${LIBRARY_ONLY:-} ]] || extras=()
mapfile -t labels < <(labels_of "${product[@]}" "${extras[@]}")
tools/bazel build "${labels[@]}"

out=${1:-dist}
root=$out/relight
rm -rf "$root"
install_built bazel-bin "$root" "${product[@]}" "${extras[@]}"
copy_python python/startup "$root/lib/python"
copy_python python/relight "$root/lib/python/relight"
install -D -m 644 -t "$root/include/relight" include/relight/*.h*
install -D -m 644 -t "$root/share/doc/relight" LICENSE NOTICE
install -m 644 tools/packaging/fetched.cmake "$root/CMakeLists.txt"

version=$("$root/bin/relight" --version | grep -oE '[0-9]+(\.[0-9]+)+')
for file in lib/pkgconfig/relight.pc lib/cmake/relight/relight-config{,-version}.cmake; do
  mkdir -p "$root/${file%/*}"
  sed "s/@VERSION@/$version/" "tools/packaging/${file##*/}" >"$root/$file"
done

tarball=$out/relight-$version-linux-x86_64.tar.gz
tar -C "$out" --owner=0 --group=0 --numeric-owner -czf "$tarball" relight
wheel=$(tools/wheel.sh "$root" "$out")
echo "dist: $root, $tarball and $out/${wheel##*/}"
