#!/bin/bash
# Usage: test.sh [quick]. Runs every test, checks what is shipped, and soaks and fuzzes briefly; or
# runs only the tests that start no process. The last line counts the test cases.
set -euo pipefail
cd "$(dirname "$0")/.."

FASHION_MNIST_DIR=$(tools/setup/fashion_mnist.sh)
TEST_PYTHON=$(tools/setup/python.sh || true)
export FASHION_MNIST_DIR TEST_PYTHON
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# part NAME COMMAND...: COMMAND prints a line that begins with PASS, SKIP or FAIL for each case.
part() {
  local log=$work/$1.log
  trap - INT QUIT # A job in the background would ignore them, and hand that down.
  # Not through a pipe, which a stray process would hold open. A crash fails no single case.
  "${@:2}" >"$log" 2>&1 || grep -q ^FAIL "$log" || echo "FAIL $1" >>"$log"
  flock "$work" grep -vE '^(PASSED|SKIPPED //)' "$log" || true
}

# cpp QUERY: runs these of Bazel's tests.
cpp() {
  local targets target log status=0
  mapfile -t targets < <(tools/bazel query --noshow_progress "$1")
  tools/bazel test --keep_going --jobs=4 --local_test_jobs=4 --test_summary=terse --noshow_progress \
    "${targets[@]}" 2>&1 |
    sed 's/^/  /' || status=1
  for target in "${targets[@]}"; do
    log=bazel-testlogs/$(tr : / <<<"${target#//}")/test.log
    sed -nE "s,^\[ +(OK|FAILED|SKIPPED) +\] (.* ms\))$,\1 $target \2,p" "$log" | sed 's/^OK/PASSED/'
    grep -A1 -m1 ': Skipped$' "$log" | sed -n "2s,^,  $target skips: ,p" || true
  done
  return $status
}

# lowest: runs the callbacks' chief tests again, with the lowest versions of the frameworks.
lowest() {
  local folder
  folder=$(tools/setup/lowest.sh) || return
  PYTHONPATH=$folder nice -n 2 tests/python/run.sh -n 0 -m lowest \
    tests/python/frameworks/test_{versions,lightning,transformers}.py
}

# bucket: runs the tests that need an S3 server.
bucket() {
  unshare --map-root-user --net --pid --mount-proc --fork true ||
    { echo "SKIP bucket: no network namespaces" && return; }
  tools/beside_s3.sh tests/python/run.sh -n 0 tests/python/bucket
}

if [[ ${1:-} == quick ]]; then
  part build tools/bazel build --noshow_progress --show_result=0 //:bin/relight //:lib/librelight.so
  RELIGHT_PREFIX=$(realpath bazel-bin) part python tests/python/run.sh -m quick -n 0 &
  part cpp cpp 'attr(tags, quick, tests(//...))'
else
  tools/bazel build --keep_going //... || echo "FAIL build" | tee "$work/build.log"
  part package tools/dist.sh "$work/packages"
  # The packages must work without the tree that they were made from.
  mv "$work/packages/relight" "$work/tree" || true
  # The Python tests compute, while the others mostly wait. They end last, so no core is left idle.
  RELIGHT_PREFIX=$work/tree part python nice -n 2 tests/python/run.sh &
  part cpp cpp 'tests(//...)'
  part soak tools/soak.sh --faults 40 --seed 1
  PACKAGES=$work/packages part dist tests/dist/check.sh
  RELIGHT_PREFIX=$work/tree part lowest lowest
  RELIGHT_PREFIX=$work/tree part bucket bucket
  part docs tests/docs/run.sh
  part fuzz tools/fuzz.sh 3
fi
wait

count() { cat "$work"/*.log | grep -c "^$1" || true; }
echo "$(count PASS) passed, $(count FAIL) failed, $(count SKIP) skipped"
(($(count FAIL) == 0))
