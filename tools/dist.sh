#!/bin/bash
# Usage: dist.sh [DIR]. Fills DIR/relight/{bin,include,lib}, which works wherever it is moved, and
# packs it into a tarball and a Python wheel beside it. DIR is dist/ by default.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=tools/setup/common.sh
source tools/setup/common.sh

programs=(bin/relight examples/fashion_mnist/fashion_mnist bench/checkpoint/checkpoint_bench
  bench/explain/explain_bench bench/supervisor/supervisor_bench bench/training/training_bench)
libraries=(lib/librelight.so recovery/diagnosis/librelight_trace.so
  examples/fashion_mnist/libfashion_mnist_cuda.so)

label_of() { if [[ $1 =~ ^(bin|lib)/ ]]; then echo "//:$1"; else echo "//${1%/*}:${1##*/}"; fi; }
labels=()
for file in "${programs[@]}" "${libraries[@]}"; do labels+=("$(label_of "$file")"); done
tools/bazel build "${labels[@]}"

if [[ -n $(find_conda) ]]; then
  conda_env patchelf patchelf=0.17.2
  PATH=$env/bin:$PATH
fi

out=${1:-dist}
root=$out/relight
rm -rf "$root"
install -D -t "$root/bin" "${programs[@]/#/bazel-bin/}"
install -D -t "$root/lib" "${libraries[@]/#/bazel-bin/}"
install -D -m 644 -t "$root/include/relight" include/relight/*.h*

for file in "$root"/{bin,lib}/*; do
  ! command -v strip >/dev/null || strip --strip-unneeded "$file"
  command -v patchelf >/dev/null || continue
  # Of the build's search path only the CUDA toolkit stays, for what links cuBLAS.
  # shellcheck disable=SC2016 # The loader expands it.
  search='$ORIGIN/../lib'
  while read -r folder; do
    [[ ! -e $folder/libcublas.so && ! -e $folder/libcudnn.so ]] || search+=:$folder
  done < <(patchelf --print-rpath "$file" | tr : '\n' | sort -u)
  patchelf --set-rpath "$search" "$file"
done

version=$("$root/bin/relight" --version | grep -oE '[0-9]+(\.[0-9]+)+')
tar -C "$out" -czf "$out/relight-$version-linux-x86_64.tar.gz" relight
wheel=$(tools/wheel.sh "$root" "$out")
echo "dist: $root, $out/relight-$version-linux-x86_64.tar.gz and $out/${wheel##*/}"
