#!/bin/bash
# Usage: run.sh [PYTEST ARGUMENTS]. Tests the manual's code samples. Each case gets a line that
# begins with PASS, SKIP or FAIL.
set -euo pipefail
cd "$(dirname "$0")/../.."
# shellcheck source=tools/setup/common.sh
source tools/setup/common.sh
# shellcheck source=tools/setup/toolchain.sh
source tools/setup/toolchain.sh

log=$(tools/bazel build //:relight //:bin/relight 2>&1) || { echo "$log" && echo "FAIL build" && exit 1; }
RELIGHT_PREFIX=$(realpath bazel-bin) CUDA_HOME=$cuda PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 \
  "$(tools/setup/python.sh)" -m pytest tests/docs -q -rpsfE --no-fold-skipped "$@" |
  sed 's/^ERROR /FAILED /'
