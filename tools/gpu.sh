#!/bin/bash
# Usage: gpu.sh [pack | run [WHAT...]]. With no argument it does both.
#
# pack  builds every gpu_test and the benchmarks into dist/gpu/, with the data that they need
#       and a list of the Python tests marked "gpu".
# run   runs them from there, and the Python from this checkout with $GPU_PYTHON. It needs a GPU, and
#       no Bazel. WHAT is any of these, in any order:
#         tests          every test case
#         PATTERN        the cases whose "FOLDER:Suite.Case" or "FILE.py::test" matches this extended
#                        regular expression
#         bench          the whole training benchmark
#         bench:A,B      the same with these arguments, such as bench:--quick,snapshot
#         disk           the checkpoint benchmark with --quick; it takes more in the same way
#         frameworks     the PyTorch benchmark; it takes arguments in the same way
#         ranks          the benchmark of recovery under mpirun; likewise
#         soak           200 faults; likewise
#         sanitizer      the cases that cause no fault, under compute-sanitizer
#         sh:COMMAND     a shell command, among the unpacked files
#       The default is "tests bench disk frameworks ranks soak sanitizer". Logs and JSON go to
#       $OUT, or else to dist/gpu-results/. On a machine with no network, put the wheels of the
#       packages that its Python lacks into .whl/; they are installed for this run alone.
#
# Cases run $GPU_JOBS at a time, then those with "Alone" in their names one by one. A case gets
# $GPU_CASE_SECONDS, or three times that if it trains a real model, loads a framework or is
# diagnosed. No case starts after $GPU_TESTS_SECONDS, or once $GPU_JOBS cases have run out of time.
set -euo pipefail
cd "$(dirname "$0")/.."
checkout=$PWD
archive=$PWD/dist/gpu/relight-gpu.tar.gz
training_bench=bench/training/training_bench
disk_bench=bench/checkpoint/checkpoint_bench
ranks_bench=bench/ranks/ranks_bench
: "${GPU_JOBS:=12}" "${GPU_CASE_SECONDS:=40}" "${GPU_TESTS_SECONDS:=400}" "${GPU_PYTHON:=python3}"

say() { echo "gpu: $*" >&2; }
die() { say "$*"; exit 1; }

make_work_folder() {
  mkdir -p dist/gpu
  # In the checkout, because /tmp may be memory and the benchmark times a disk.
  work=$(mktemp -d "$PWD/dist/gpu-work-XXXXXX")
  trap 'rm -rf "$work"' EXIT
}

# Copies a built program and its runfiles into the current layout's place for them.
gather() {
  [[ -x bazel-bin/$1 ]] || { say "$1 did not build, and is left out"; return; }
  tar -C "bazel-bin/$1.runfiles/relight" --dereference --hard-dereference --exclude='_solib_*' -c . |
    tar -C "$work" -x --skip-old-files
}

pack() (
  make_work_folder
  local labels program status=0
  mapfile -t labels < <(tools/bazel query -k 'attr(name, "^gpu_test$", kind(cc_test, //tests/...))')
  ((${#labels[@]})) || die "found no gpu_test"
  for program in $training_bench $disk_bench $ranks_bench; do labels+=("//${program%/*}:${program##*/}"); done
  tools/bazel build -k //:bin/relight //:lib/librelight.so //tests/soak:full_disk.so "${labels[@]}" || status=$?

  install -D -t "$work/lib" bazel-bin/lib/librelight.so
  install -D -t "$work/tests/soak" bazel-bin/tests/soak/full_disk.so
  for program in bin/relight "${labels[@]#//}"; do gather "${program/://}"; done
  chmod -R u+w "$work"
  # The product keeps its symbols, for the stacks of a case that hangs.
  find "$work"/{bin,lib} -type f -exec strip --strip-debug {} +
  find "$work" -type f -executable -not -path "$work/bin/*" -not -path "$work/lib/*" \
    -exec strip {} + 2>/dev/null || true
  mkdir -p "$work/cache/relight"
  cp -rL "$(tools/setup/fashion_mnist.sh)" "$work/cache/relight/"
  # Listed here, because that imports every framework, and a GPU machine may lack some.
  RELIGHT_PREFIX=$work "$(tools/setup/python.sh)" -m pytest -m gpu --collect-only -q |
    grep :: >"$work/python-cases.txt" || status=$?

  tar -C "$work" -czf "$archive" .
  say "packed $(du -m "$archive" | cut -f1) MiB into ${archive#"$PWD/"}"
  ((status == 0)) || say "the build failed, so some of it is missing or out of date"
  exit "$status"
)

children() { grep -lsx "PPid:.$1" /proc/[0-9]*/status | cut -d/ -f3 || true; }

descendants() {
  local child
  for child in $(children "$1"); do
    echo "$child"
    descendants "$child"
  done
}

show_stacks() {
  local pid
  command -v cuda-gdb >/dev/null || return 0
  for pid in $(descendants "$1"); do
    echo "-- process $pid: $(tr '\0' ' ' <"/proc/$pid/cmdline")"
    timeout -s KILL 5 cuda-gdb -batch -p "$pid" -ex 'thread apply all bt 14' 2>&1 |
      grep -E '^(#|Thread)' | cut -c1-200 || true
  done
}

ends_within() { timeout "$1" tail --pid="$2" --sleep-interval=0.05 -f /dev/null; }

# limited SECONDS COMMAND...: gives 124 if it had to end COMMAND.
limited() {
  "${@:2}" </dev/null &
  local pid=$!
  ends_within "$1" $pid && { wait $pid; return; }
  echo "-- still running after $1 s"
  show_stacks $pid
  # Its children first: it then fails by itself, and prints what they wrote.
  descendants $pid | xargs -r kill -KILL 2>/dev/null || true
  ends_within 3 $pid || { descendants $pid; echo $pid; } | xargs kill -KILL 2>/dev/null || true
  wait $pid || true
  return 124
}

list_cases() {
  local test
  find tests -name gpu_test -type f | sort | while read -r test; do
    { "$test" --gtest_list_tests || printf 'Listing.\n  Failed\n'; } | awk -v folder="${test%/*}" '
      /^[^ ]+\.( |$)/ { suite = $1 }
      /^  / && suite && suite $1 !~ /DISABLED_/ { print folder ":" suite $1 }'
  done
  cat python-cases.txt
}

# exec_case NAME SCRATCH_FOLDER
exec_case() {
  [[ $1 == *.py::* ]] || TEST_TMPDIR=$2 exec "${1%%:*}/gpu_test" --gtest_filter="${1#*:}"
  cd "$checkout"
  PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 exec "$GPU_PYTHON" -m pytest -q --tb=short --basetemp="$2" "$1"
}

log_of() { echo "$work/logs/${1//[^[:alnum:].]/_}"; }

run_case() {
  local log timeouts limit=$GPU_CASE_SECONDS began=$SECONDS status=0 verdict=FAIL
  log=$(log_of "$1")
  [[ $1 =~ $slow ]] && limit=$((limit * 3))
  [[ $1 == *qlora* ]] && limit=$((limit * 3)) # It imports TRL five times.
  timeouts=$(grep -c ^TIMEOUT "$OUT/tests.txt" || true)
  if ((SECONDS - tests_began > GPU_TESTS_SECONDS || timeouts >= GPU_JOBS)); then
    verdict=NOTRUN
    : >"$log"
  else
    mkdir "$log.tmp"
    limited "$limit" exec_case "$1" "$log.tmp" >"$log" 2>&1 || status=$?
    rm -rf "$log.tmp"
    ((status != 124)) || verdict=TIMEOUT
    ((status != 0)) || ! grep -qE '^(\[       OK \]|1 passed)' "$log" || verdict=ok
    ((status != 0)) || ! grep -qE '^(\[  SKIPPED \]|1 skipped)' "$log" || verdict=skipped
  fi
  # Saved case by case, in case this script is cut short.
  printf '%-7s %3d s  %s\n' "$verdict" $((SECONDS - began)) "$1" | tee -a "$OUT/tests.txt" |
    cat <(printf '\n======== ') - "$log" >"$log.entry"
  flock "$work/logs" cat "$log.entry" >>"$OUT/tests.log"
}

run_tests() {
  local name cases slow='^tests/(examples|python|ranks)|Framework|ReturningFault' tests_began=$SECONDS
  cases=$(list_cases | grep -E "$1") || die "no test case matches $1"
  mkdir "$work/logs"
  : >"$OUT/tests.txt"
  : >"$OUT/tests.log"
  while read -r name; do
    while (($(jobs -rp | wc -l) >= GPU_JOBS)); do sleep 0.05; done
    run_case "$name" &
  done < <({ grep -E "$slow" <<<"$cases" || true; grep -vE "$slow" <<<"$cases"; } | grep -v Alone)
  wait
  while read -r name; do run_case "$name"; done < <(grep Alone <<<"$cases")
  say "the tests took $((SECONDS - tests_began)) s"
}

# Prints each failed case's first complaint and Relight's last words, then the verdicts. Fails if any case did.
report_tests() {
  local name failed lines
  mapfile -t failed < <(sed -E '/^(ok|skipped) /d; s/^\S+ +[0-9]+ s  //' "$OUT/tests.txt")
  for name in "${failed[@]}"; do
    [[ -s $(log_of "$name") ]] || continue
    echo "======== $name"
    lines=$((1 + 24 / ${#failed[@]}))
    sed -n '/: Failure$\|^E  \|^-- still/,$p' "$(log_of "$name")" | head -n $((lines + 3)) | cut -c1-200 || true
    grep -a '^relight:' "$(log_of "$name")" | tail -n $lines | cut -c1-200 || true
  done
  echo
  sed '/^ok /d' "$OUT/tests.txt" | sort -k4
  awk '{ ++count[$1] } END { for (verdict in count) print count[verdict], verdict }' \
    "$OUT/tests.txt" | sort -rn | paste -sd,
  ((${#failed[@]} == 0))
}

describe_machine() {
  nvidia-smi || echo "no GPU"
  uname -r
  nproc
  free -g
  df -hT .
}

# measure ARGUMENTS COMMAND...: adds the comma-separated ARGUMENTS to COMMAND.
measure() {
  local arguments
  IFS=, read -ra arguments <<<"$1"
  limited 900 "${@:2}" "${arguments[@]}" >>"$OUT/bench.txt" 2>>"$OUT/bench.log"
}

run() (
  local word patterns=() others=() status=0
  (($#)) || set -- tests bench disk frameworks ranks soak sanitizer
  for word; do
    case $word in
      tests) patterns+=(.) ;;
      bench | disk | frameworks | ranks | soak | sanitizer) others+=("$word:") ;;
      bench:* | disk:* | frameworks:* | ranks:* | soak:* | sh:*) others+=("$word") ;;
      *) patterns+=("$word") ;;
    esac
  done
  [[ -f $archive ]] || die "$archive is missing. Make it with: tools/gpu.sh pack"
  OUT=$(realpath -m "${OUT:-dist/gpu-results}")
  mkdir -p "$OUT"
  make_work_folder
  cd "$work"
  tar -xzf "$archive" --no-same-owner
  export LD_LIBRARY_PATH=$work/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
  export XDG_CACHE_HOME=$work/cache FASHION_MNIST_DIR=$work/cache/relight/fashion-mnist
  export PYTHONUNBUFFERED=1 RELIGHT_PREFIX=$work PYTHONPATH=$checkout/python${PYTHONPATH:+:$PYTHONPATH}
  if compgen -G "$checkout/.whl/*.whl" >/dev/null; then
    "$GPU_PYTHON" -m pip install -q --no-index --no-deps --no-cache-dir --target "$work/site" \
      "$checkout"/.whl/*.whl
    PYTHONPATH+=:$work/site
  fi
  describe_machine >"$OUT/machine.txt" 2>&1 || true

  ((${#patterns[@]} == 0)) || run_tests "$(IFS='|' && echo "${patterns[*]}")"
  : >"$OUT/bench.txt"
  : >"$OUT/bench.log"
  for word in "${others[@]}"; do
    case $word in
      bench:*) measure "${word#*:}" $training_bench --json "$OUT/bench.json" ;;
      disk:*) measure "${word#*:}" $disk_bench --dir . --quick ;;
      frameworks:*)
        measure "${word#*:}" "$GPU_PYTHON" "$checkout/bench/frameworks" --json "$OUT/frameworks.json"
        ;;
      ranks:*) measure "${word#*:}" $ranks_bench ;;
      soak:*)
        measure "${word#*:}" "$GPU_PYTHON" -B "$checkout/tests/soak" --built . --device gpu \
          --faults 200 --runs 8
        ;;
      sanitizer:) measure "" "$checkout/tests/gpu/under_sanitizer.sh" ;;
      sh:*) limited 900 bash -c "${word#*:}" ;;
    esac || { say "$word failed"; status=1; }
  done

  ((${#patterns[@]} == 0)) || report_tests || status=1
  cat "$OUT/bench.txt"
  say "the logs are in $OUT"
  exit "$status"
)

case ${1:-} in
  "") pack; run ;;
  pack) pack ;;
  run) run "${@:2}" ;;
  *) sed -n '2,/^set/s/^# \?//p' "tools/gpu.sh" >&2; exit 64 ;;
esac
