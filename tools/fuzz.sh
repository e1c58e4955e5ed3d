#!/bin/bash
# Usage: fuzz.sh SECONDS [TARGET...]. Runs each libFuzzer target of tests/fuzz under ASan for that
# long, from $FUZZ_SEED (default 1), and prints a line for each that begins with PASS, FAIL or SKIP.
set -euo pipefail
cd "$(dirname "$0")/.."
root=$PWD
# shellcheck source=tools/setup/common.sh
source tools/setup/common.sh
# shellcheck source=tools/setup/toolchain.sh
source tools/setup/toolchain.sh

[[ ${1:-} =~ ^[1-9][0-9]*$ ]] || { echo "usage: $0 SECONDS [TARGET...]" >&2; exit 64; }
seconds=$1
targets=("${@:2}")
((${#targets[@]})) || targets=(checkpoint slot log journal_and_options)

# What gets instrumented. All else is linked as Bazel built it.
sources=(
  tests/fuzz/*.cc cli/explain/saved_log.cc checkpoint/format/*.cc checkpoint/fs/{block_io,mounts}.cc
  checkpoint/store/{layout,lineage}.cc checkpoint/snapshot/slot_{contents,header}.cc proto/json.cc
  recovery/{classify,journal}/*.cc proto/options/*.cc
)

if [[ -n $(find_conda) ]]; then
  # The linter's environment, which has clang's runtimes too.
  conda_env lint clang-tools=22.1.0 clang-22=22.1.0 buildifier=8.5.1 shellcheck=0.11.0 ruff mypy
  clang=("$env/bin/clang++-22" --no-default-config --target=x86_64-conda-linux-gnu
    --gcc-install-dir="$(dirname "$("$CC" -print-libgcc-file-name)")"
    --sysroot="$("$CC" -print-sysroot)" -B"$toolchain/bin")
elif command -v clang++ >/dev/null; then
  clang=(clang++)
else
  printf 'SKIP fuzz %s: found no clang++\n' "${targets[@]}"
  exit 0
fi
clang+=("-fsanitize=address,fuzzer" -std=c++17 -O1 -gline-tables-only -DNDEBUG -msse4.2 -mpclmul
  -fclang-abi-compat=17 -w)

tools/bazel build --noshow_progress --show_result=0 //tests/fuzz:inputs
inputs=$root/bazel-bin/tests/fuzz/inputs
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
ln -s "$(realpath bazel-out)" "$(realpath bazel-out)/../../../external" "$work"
sources+=(bazel-bin/proto/{state,manifest/manifest}.pb.cc)
cd "$work"
build_fuzzer() {
  # Parsing the libraries' headers only once saves three quarters of the time.
  cat "$root"/{tests/fuzz/plain_abseil.h,bazel-bin/tools/build/precompiled/for_sources.h} >common.h
  "${clang[@]}" @"$inputs.compile" -xc++-header -fpch-instantiate-templates common.h -o common.pch
  for source in "${sources[@]}"; do printf '%s\0' "$root/$source" -o "${source//\//_}.o"; done |
    xargs -0 -n3 -P "$(nproc)" "${clang[@]}" -I"$root" @"$inputs.compile" -include-pch common.pch -c
  "${clang[@]}" ./*.o -Wl,--start-group @"$inputs.link" -Wl,--end-group -static-libstdc++ -o fuzzer
}
# Bazel's archives hold the same sources, so they change whenever the fuzzer would.
kept=$cache/fuzzer-$(xargs cat "$root"/{tools/fuzz.sh,tests/fuzz/*.h} <"$inputs.link" | sha1sum | cut -c1-16)
if ! cp "$kept" fuzzer 2>/dev/null; then
  build_fuzzer
  rm -f "$cache"/fuzzer-*
  cp fuzzer "$kept.new" && mv "$kept.new" "$kept"
fi

failed=0
mkdir -p "$cache/fuzz-findings"
for target in "${targets[@]}"; do
  rm -rf corpus && mkdir corpus
  if FUZZ_TARGET=$target ./fuzzer corpus -max_total_time="$seconds" -seed="${FUZZ_SEED:-1}" \
    -max_len=8192 -timeout=120 -artifact_prefix="$cache/fuzz-findings/$target-" >log 2>&1; then
    echo "PASS fuzz $target: $(awk '$2 == "DONE" {print substr($1, 2) " runs, " $4 " edges"}' log)"
  else
    grep -v '^#[0-9]' log | tail -n 60 | cut -c1-200 | sed 's/^/  /'
    echo "FAIL fuzz $target"
    failed=1
  fi
done
exit $failed
