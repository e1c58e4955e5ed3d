#!/bin/bash
# Usage: lint.sh [--fix] [PATH...]. With no path, builds the generated headers and checks everything.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=tools/setup/common.sh
source tools/setup/common.sh
# shellcheck source=tools/setup/toolchain.sh
source tools/setup/toolchain.sh

if [[ -n $(find_conda) ]]; then
  conda_env lint clang-tools=22.1.0 clang-22=22.1.0 buildifier=8.5.1 shellcheck=0.11.0 ruff mypy
  PATH=$env/bin:$PATH
  conda_env workflows actionlint=1.7.12
  PATH=$PATH:$env/bin
fi
for tool in clang-format clang-tidy buildifier shellcheck ruff mypy actionlint; do
  command -v $tool >/dev/null || die "found no $tool. Install it, or micromamba, mamba or conda"
done

fix=false
[[ ${1:-} == --fix ]] && fix=true && shift
paths=("$@")
((${#paths[@]})) || [[ -n ${ALREADY_BUILT:-} ]] || tools/bazel build //...

# each PATTERN COMMAND...: runs COMMAND on the files whose names match.
failed=()
each() {
  git ls-files --cached --others --exclude-standard -- "${paths[@]}" | { grep -E "$1" || true; } |
    while read -r file; do [[ ! -f $file ]] || echo "$file"; done |
    xargs -r -d '\n' "${@:2}" || failed+=("$1")
}

cpp='\.(c|cc|cpp|cu|cuh|h|hpp|proto)$'
starlark='(\.bazel|\.bzl|\.BUILD|WORKSPACE)$'
if $fix; then
  each "$cpp" clang-format -i
  each "$starlark" buildifier -lint=off
  each '\.py$' ruff format -q --no-cache
fi
each "$cpp" clang-format --dry-run -Werror
each "$starlark" buildifier -mode=check -lint=warn \
  -warnings=-native-cc-binary,-native-cc-library,-native-cc-test,-native-cc-common,-native-cc-info,-function-docstring-args,-function-docstring-return,-function-docstring-header
each '(\.sh|\.sbatch|^tools/bazel|^\.ci/run)$' shellcheck -x
each '^\.github/workflows/' actionlint
each '\.py$' ruff check -q --no-cache
each '\.py$' ruff format -q --check --no-cache
each '^(cli|tools)/.*\.py$' mypy --strict --cache-dir=/dev/null --no-error-summary
# The package is checked against the frameworks' own types.
each '^python/.*\.py$' tools/check_types.sh

# As system headers, other people's code is not even visited, which makes clang-tidy far faster.
external=$(realpath bazel-out)/../../../external
flags=(-std=c++17 -msse4.2 -mpclmul -DCLI11_COMPILE -DOMPI_SKIP_MPICXX -I. -Iinclude -isystem bazel-bin -nostdlibinc)
for folder in com_google_absl com_google_protobuf/src com_googlesource_code_re2 cli11/include zlib \
  com_google_googletest/google{test,mock}/include nlohmann_json/include local_mpi/include; do
  flags+=(-isystem "$external/$folder")
done
# The compiler's own library headers, without its intrinsics, which only it can parse.
while read -r folder; do
  [[ -f $folder/xmmintrin.h ]] || flags+=(-idirafter "$folder")
done < <("${CC:-gcc}" -E -xc++ -v /dev/null 2>&1 | sed -n '/^#include </,/^End/s/^ //p')

tidy=(-P "$(nproc)" -I{} clang-tidy --quiet {} -- "${flags[@]}")
precompiled=()
if ((${#paths[@]} == 0)) && command -v clang++-22 >/dev/null; then
  # Parsing the libraries' most used headers only once saves a third of the time.
  git grep -hE '^#include (<[a-z_]+>|"(absl|google|gtest)/|"proto/.*pb\.h")' -- '*.cc' '*.h' |
    sort | uniq -c | awk '$1 >= 4 { print $2, $3 }' >"$cache/lint-common.h"
  clang++-22 --no-default-config -xc++-header -fpch-instantiate-templates "${flags[@]}" \
    "$cache/lint-common.h" -o "$cache/lint-common.pch"
  precompiled=(-include-pch "$cache/lint-common.pch")
fi
each '\.cc$' "${tidy[@]}" "${precompiled[@]}" -isystem "$external/local_cuda/include"
# Clang insists on a cuRAND header that a minimal toolkit lacks.
mkdir -p "$cache/lint-include" && touch "$cache/lint-include/curand_mtgp32_kernel.h"
each '\.cu$' "${tidy[@]}" -xcuda --cuda-host-only -nocudalib -Wno-unknown-cuda-version \
  --cuda-path="$cuda" -isystem "$external/local_cuda/include" \
  -isystem "$external/local_cuda/include/cccl" -idirafter "$cache/lint-include"
# Bazel does not build these. They take their headers from the tests' PyTorch.
read -ra libtorch < <("$(tools/setup/python.sh)" examples/libtorch/flags.py --compile-only)
each '\.cpp$' "${tidy[@]}" "${libtorch[@]}"

((${#failed[@]} == 0)) || { echo "lint: failed on files matching ${failed[*]}" >&2; exit 1; }
echo "lint: clean"
