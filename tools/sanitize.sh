#!/bin/bash
# Usage: sanitize.sh [asan | tsan] [TEST...]. Runs the C++ tests under ASan with UBSan, under TSan,
# or by default under both in turn. Each takes a build of its own. Bazel's flags may follow.
#        sanitize.sh watch COMMAND...  runs an instrumented command, and fails if any process reports.
set -euo pipefail
self=$(realpath "$0")

watch() {
  local common status=0 leaks=1 findings
  reports=$(mktemp -d "${TEST_TMPDIR:-${TMPDIR:-/tmp}}/reports-XXXXXX")
  trap 'rm -rf "$reports"' EXIT
  # Into files, because the tests capture their children's output and expect many of them to die.
  # Drills are real signals, and must end a process as they do without a sanitizer.
  common=log_path=$reports/process:handle_segv=0:handle_sigbus=0:handle_sigill=0:handle_sigfpe=0
  common+=:handle_abort=0:allocator_may_return_null=1
  # The test trainers and the doctor's probes keep their tensors to the end.
  printf 'leak:%s\n' Machine::Allocate Model::Allocate doctor::Upload >"$reports/leaks.txt"
  # Open MPI's handler for a crash allocates memory. A fault ends a worker with no join.
  printf '%s\n' signal:opal_backtrace_print thread:relight::Overlap >"$reports/threads.txt"
  # The leak check needs a /proc that matches the PID namespace, which these cases take away.
  [[ ${TEST_TARGET:-} != *//tests/recovery/process:* ]] || leaks=0
  # Open MPI leaks, in plug-ins that are unloaded by then and so have no names to suppress.
  [[ ${TEST_TARGET:-} != *:launchers_test ]] || leaks=0

  # Under ASan, GoogleTest's other way to start a death test misjudges which way the stack grows.
  export GTEST_DEATH_TEST_USE_FORK=1
  # GCC 13's runtime can misread a loaded library's thread-local block, and crash in the leak check.
  # Some tests preload a library of their own, which then comes before the runtime.
  ASAN_OPTIONS=$common:detect_leaks=$leaks:intercept_tls_get_addr=0:verify_asan_link_order=0 \
    LSAN_OPTIONS=suppressions=$reports/leaks.txt:print_suppressions=0 \
    UBSAN_OPTIONS=$common:print_stacktrace=1 \
    TSAN_OPTIONS=$common:suppressions=$reports/threads.txt:exitcode=0:die_after_fork=0:atexit_sleep_ms=0 \
    "$@" || status=$?

  # A process that is killed during its leak check leaves only warnings.
  findings=$(grep -rlE -e 'ERROR: |runtime error: |WARNING: ThreadSanitizer' \
    -e 'FATAL|CHECK failed|Tracer caught signal' "$reports") || return $status
  head -n 3 <<<"$findings" | xargs -d '\n' head -v -n 100
  echo "sanitize: reports from $(wc -l <<<"$findings") processes"
  xargs -d '\n' grep -hE 'SUMMARY: |runtime error: ' <<<"$findings" | sort | uniq -c | sort -rn
  return 1
}

# bazel_with CONFIG VERB ARGUMENTS...
bazel_with() {
  # These runtimes cannot place their shadow memory on a kernel that randomizes addresses widely.
  local fixed_addresses=
  ! setarch -R true 2>/dev/null || fixed_addresses="setarch -R"
  tools/bazel "$2" --config="$1" --run_under="$fixed_addresses $(printf %q "$self") watch" "${@:3}"
}

sanitize() {
  local config=$1 mistake output mistakes=("data race") tests=() flags=() word
  [[ $config == tsan ]] || mistakes=(heap-buffer-overflow "signed integer overflow")
  for mistake in "${mistakes[@]}"; do
    if output=$(bazel_with "$config" run //tests/soak:planted -- "$mistake" 2>&1) ||
      ! grep -qE "(Sanitizer|runtime error): $mistake" <<<"$output"; then
      printf '%s\nFAIL %s: a planted %s was not reported\n' "$output" "$config" "$mistake"
      return 1
    fi
  done
  for word in "${@:2}"; do
    if [[ $word == -* ]]; then flags+=("$word"); else tests+=("$word"); fi
  done
  # The GPU cases are for compute-sanitizer: see gpu.sh.
  ((${#tests[@]})) || mapfile -t tests < <(tools/bazel query --noshow_progress \
    'kind(cc_test, //tests/...) except attr(name, "^gpu_test$", //tests/...)')
  if ! bazel_with "$config" test --keep_going "${flags[@]}" "${tests[@]}" \
    --test_env=FASHION_MNIST_DIR="$(tools/setup/fashion_mnist.sh)" \
    --test_env=TEST_PYTHON="$(tools/setup/python.sh)"; then
    echo "FAIL $config"
    return 1
  fi
  echo "PASS $config"
}

[[ ${1:-} != watch ]] || { watch "${@:2}"; exit; }
cd "$(dirname "$self")/.."
case ${1:-} in
  asan | tsan) sanitize "$@" ;;
  "" | //* | --*=*)
    status=0
    for config in asan tsan; do sanitize $config "$@" || status=1; done
    exit $status
    ;;
  *) sed -n '2,/^set/s/^# \?//p' "$self" >&2; exit 64 ;;
esac
