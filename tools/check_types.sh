#!/bin/bash
# Runs mypy on the Python package, among the frameworks that it uses.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=tools/setup/common.sh
source tools/setup/common.sh

"$(tools/setup/python.sh)" -m mypy --config-file python/pyproject.toml --cache-dir "$cache/mypy" \
  --no-error-summary python/relight python/startup
