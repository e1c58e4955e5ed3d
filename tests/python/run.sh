#!/bin/bash
# Usage: run.sh [PYTEST ARGUMENTS]. Tests the Python package over the build in RELIGHT_PREFIX, or
# else over a fresh one. Each case gets a line that begins with PASS, SKIP or FAIL.
set -euo pipefail
cd "$(dirname "$0")/../.."

python=$(tools/setup/python.sh)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
if [[ -z ${RELIGHT_PREFIX:-} ]]; then
  tools/dist.sh "$work" >"$work/log" 2>&1 || { cat "$work/log" && echo "FAIL make dist" && exit 1; }
  export RELIGHT_PREFIX=$work/relight
fi

# Most of the time goes to imports, which huge pages make faster.
export PYTHONMALLOC=malloc GLIBC_TUNABLES=glibc.malloc.top_pad=67108864:glibc.malloc.hugetlb=1
# One more than there are cores, since tests also wait.
"$python" -m pytest -q -n $(($(nproc) + 1)) --maxprocesses 4 --dist loadgroup -rpsfE --no-fold-skipped \
  --basetemp "$work/tests" "$@" | sed 's/^ERROR /FAILED /'
