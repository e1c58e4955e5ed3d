#!/bin/bash
# Usage: gpu.sh [pack | run [WHAT...]]. With no argument it does both.
#
# pack  builds every gpu_test and the benchmarks into dist/gpu/, with the data that they need
#       and a list of the Python tests marked "gpu".
# run   runs them from there, and the Python from this checkout with $GPU_PYTHON. It needs a GPU,
#       pytest-xdist and psutil, and no Bazel. WHAT is any of these, in any order:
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
# diagnosed. No case starts after $GPU_TESTS_SECONDS.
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
  find "$work"/{bin,lib} -maxdepth 1 -type f -exec strip --strip-debug {} +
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

# cases WORKERS SELECTION: has pytest run those of tests/gpu/runner.py, if any.
cases() {
  "$GPU_PYTHON" -m pytest "$checkout/tests/gpu/runner.py" -p xdist.plugin -n "$1" -k "$2" -q -rfEs \
    --maxschedchunk 1 --tb=short --basetemp tmp >>"$OUT/tests.txt" 2>&1 || (($? == 5))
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
  timeout -k 5 1800 "${@:2}" "${arguments[@]}" </dev/null >>"$OUT/bench.txt" 2>>"$OUT/bench.log"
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

  truncate -s 0 "$OUT"/{tests,bench}.{txt,log}
  GPU_PATTERN=$(IFS='|' && echo "${patterns[*]}") GPU_DEADLINE=$(($(date +%s) + GPU_TESTS_SECONDS))
  export OUT GPU_PATTERN GPU_DEADLINE GPU_CASE_SECONDS PYTEST_DISABLE_PLUGIN_AUTOLOAD=1
  if ((${#patterns[@]})); then
    cases "$GPU_JOBS" "test_case and not Alone" || status=1
    cases 0 "test_case and Alone" || status=1
  fi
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
      sanitizer:) cases 6 test_the_sanitizer ;;
      sh:*) timeout -k 5 900 bash -c "${word#*:}" </dev/null ;;
    esac || { say "$word failed"; status=1; }
  done

  cat "$OUT"/{tests,bench}.txt
  say "the logs are in $OUT"
  exit "$status"
)

case ${1:-} in
  "") pack; run ;;
  pack) pack ;;
  run) run "${@:2}" ;;
  *) sed -n '2,/^set/s/^# \?//p' "tools/gpu.sh" >&2; exit 64 ;;
esac
