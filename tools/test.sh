#!/bin/bash
# Runs every test, checks what is shipped, and soaks and fuzzes briefly. The last line counts the
# test cases.
set -euo pipefail
cd "$(dirname "$0")/.."

data=$(tools/setup/fashion_mnist.sh)
python=$(tools/setup/python.sh || true)
passed=0 failed=0 skipped=0
count() { grep -c -E "$1" "$2" || true; }

tools/bazel test //... --keep_going --jobs=3 --local_test_jobs=3 --test_summary=terse \
  --test_env=FASHION_MNIST_DIR="$data" --test_env=TEST_PYTHON="$python" && broken=0 || broken=1
for target in $(tools/bazel query --noshow_progress 'tests(//...)'); do
  path=${target#//}
  log=bazel-testlogs/${path/://}/test.log
  [[ -f $log ]] || continue
  passed=$((passed + $(count '^\[       OK \]' "$log")))
  failed=$((failed + $(count '^\[  FAILED  \].* ms\)$' "$log")))
  skips=$(count '^\[  SKIPPED \].* ms\)$' "$log")
  ((skips == 0)) || echo "$target: $skips skipped: $(grep -A1 -m1 ': Skipped$' "$log" | tail -1)"
  skipped=$((skipped + skips))
done
# A build error or a crash fails no single case.
((failed > 0)) || failed=$broken

log=$(mktemp)
trap 'rm -f "$log"' EXIT
# tally COMMAND...: counts the PASS, SKIP and FAIL lines that it prints.
tally() {
  # Not through a pipe, which a stray process would hold open.
  "$@" >"$log" 2>&1 && broken=0 || broken=1
  cat "$log"
  passed=$((passed + $(count '^PASS' "$log")))
  skipped=$((skipped + $(count '^SKIP' "$log")))
  found=$(count '^FAIL' "$log")
  failed=$((failed + (found > 0 ? found : broken)))
}
tally tests/dist/check.sh
tally tests/python/run.sh
tally tests/docs/run.sh
tally tools/soak.sh --faults 40 --seed 1
tally tools/fuzz.sh 3

echo "$passed passed, $failed failed, $skipped skipped"
((failed == 0))
