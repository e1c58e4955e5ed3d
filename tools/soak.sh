#!/bin/bash
# Usage: soak.sh [--faults N] [--seed N] [--device cpu|fake-gpu] ...; --help lists the rest.
# Builds and runs the soak: 1,000 faults on the CPU by default. For a GPU, see gpu.sh.
set -euo pipefail
cd "$(dirname "$0")/.."

tools/bazel build --noshow_progress --show_result=0 //:bin/relight //:lib/librelight.so \
  //tests/trainer //tests/runtime/fake_gpu:libcuda.so.1 //tests/soak:full_disk.so
python=python3
$python -c 'import sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null ||
  python=$(tools/setup/python.sh)
exec "$python" -B tests/soak --built "$(realpath bazel-bin)" "$@"
